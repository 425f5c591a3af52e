# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""
