"""The searches among which the portfolio shares its budget.

Their arithmetic is NumPy's, on the host: it is many small operations, each of which would cost
PyTorch several times as much. Only the user's function runs on the device.
"""
