"""Statistics over replicates, which are the first axis. NaN marks a value that does not exist."""

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


def describe(sample: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mean with its standard error and interval, and the median."""
    mean, error, margin = _mean(sample)
    return {
        "mean": mean,
        "standard_error": error,
        "mean_low": mean - margin,
        "mean_high": mean + margin,
        "median": _median(sample),
    }


def compare(sample: np.ndarray, baseline: np.ndarray, better: int) -> dict[str, np.ndarray]:
    """Return paired differences with Student's interval. A win has the sign of `better`."""
    differences = sample - baseline
    mean, error, margin = _mean(differences)
    signs, pairs = np.sign(differences) * better, _count(differences)
    return {
        "difference": mean,
        "difference_error": error,
        "difference_low": mean - margin,
        "difference_high": mean + margin,
        "wins": (signs > 0).sum(0) / pairs,
        "ties": (signs == 0).sum(0) / pairs,
        "losses": (signs < 0).sum(0) / pairs,
    }


def _count(sample: np.ndarray) -> np.ndarray:
    """Count the values, with NaN in place of zero so that dividing by it is silent."""
    count = (~np.isnan(sample)).sum(0)
    return np.where(count > 0, count, np.nan)


def _mean(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, its standard error and the half-width of its confidence interval."""
    count = _count(sample)
    mean, freedom = np.nansum(sample, 0) / count, np.where(count > 1, count - 1, np.nan)
    unit = np.fmax(np.fmax.reduce(np.abs(sample), 0), 1e-300)  # keeps the squares in range
    error = unit * np.sqrt(np.nansum(((sample - mean) / unit) ** 2, 0) / freedom / count)
    return mean, error, error * stdtrit(freedom, (1 + CONFIDENCE) / 2)


def _median(sample: np.ndarray) -> np.ndarray:
    empty = np.isnan(sample).all(0)
    return np.where(empty, np.nan, np.nanmedian(np.where(empty, 0, sample), 0))
