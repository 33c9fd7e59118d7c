"""Calibration of a predicted standard deviation against the true error (ResMatching, section 2.7)."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """The map σ → max(slope·σ + intercept, slope·σ / 2), which keeps σ positive and its order unchanged."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, std: Any) -> Any:
        """Calibrate a NumPy or JAX array of any shape, in standardized units."""
        return (self.slope * std + self.intercept).clip(min=0.5 * self.slope * std)

    def apply_in_units(self, std: Any, unit: Any) -> Any:
        """Calibrate an array in which one standardized unit is `unit`."""
        return Calibration(self.slope, self.intercept * unit)(std)

    def scale_samples(self, samples: Any, mean: Any, std: Any, unit: Any = 1.0) -> Any:
        """Multiply the deviations of `samples` (k, H, W) from `mean` by the calibration's factor for `std`."""
        return mean + self.apply_in_units(std, unit) / (std + (std == 0)) * (samples - mean)


def compute_reliability_curve(std: np.ndarray, error: np.ndarray, bin_count: int = 30) -> tuple[np.ndarray, np.ndarray]:
    """Return the root mean variance (RMV) and the RMSE in bins of increasing `std` with equally many pixels."""
    order = np.argsort(std, axis=None)
    starts = np.unique(np.linspace(0, order.size, bin_count, endpoint=False).astype(int))
    sizes = np.diff(starts, append=order.size)
    rmv, rmse = (
        np.sqrt(np.add.reduceat(np.square(x.ravel()[order], dtype=float), starts) / sizes) for x in (std, error)
    )
    return rmv, rmse


def fit_calibration(std: np.ndarray, error: np.ndarray) -> Calibration:
    """Fit the line RMSE ≈ slope·RMV + intercept to pixels' `std` and `error`, in standardized units.

    Residuals are relative to the RMSE, since σ spans decades and an interval must hold in dark regions too.
    """
    rmv, rmse = compute_reliability_curve(std, error)
    if not rmse.any():
        return Calibration()
    weights = 1 / np.maximum(rmse, 0.05 * rmse.mean())
    slope, intercept = np.linalg.lstsq(np.stack([rmv * weights, weights], axis=1), rmse * weights)[0]
    line, median_rmv = Calibration(float(slope), float(intercept)), np.median(rmv, keepdims=True)
    # A steep line through a nearly constant σ lies below its own floor, which is then far above the errors.
    if slope > 0 and np.ptp(rmv) > 1e-3 * rmv.max() and np.isclose(line(median_rmv), slope * median_rmv + intercept):
        return line
    # σ does not predict where the errors are, so only its level is corrected.
    if not rmv.any():
        return Calibration(1.0, float(np.sqrt(np.mean(rmse**2))))
    return Calibration(float(np.sqrt(np.mean(rmse**2) / np.mean(rmv**2))), 0.0)


def fit_proportional_calibration(std: np.ndarray, error: np.ndarray) -> Calibration:
    """Fit the slope for which ±1.96·slope·`std` contains 95% of `error`, with no intercept."""
    ratios = abs(error[std > 0]) / std[std > 0]
    return Calibration(float(np.percentile(ratios, 95)) / 1.96 or 1.0) if ratios.size else Calibration()
