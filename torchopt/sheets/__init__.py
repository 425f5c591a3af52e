"""Experiments kept in a spreadsheet: reading the runs, finding their space, suggesting more."""
