"""The range of temperatures worth cooling a form over."""

import numpy as np

from torchopt.problems.binary.form import Form


def temperature_range(form: Form) -> tuple[float, float]:
    bounds = form.field_bounds()
    if not bounds.any():
        return 1.0, 1.0
    spreads = np.sqrt((form.couplings**2).sum(1)) / 4
    spreads = np.where(spreads > 0, spreads, bounds)[bounds > 0]
    return float(spreads.max()), 0.1 * float(spreads.min())
