"""The tours that a search begins from."""
