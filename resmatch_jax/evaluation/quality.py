"""VIF, PIQE and NIQE: the image quality metrics that MicroFM reports. Intensities range from 0 to 255."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import io, ndimage, special

from resmatch_jax.errors import UserError
from resmatch_jax.evaluation.protocol import split_into_crops

NIQE_BLOCK_SIZE = 96


def vif(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Compute the pixel-domain visual information fidelity (Sheikh and Bovik 2006).

    Args:
        prediction: a plane of shape (h, w). Scales that do not fit in it are omitted.
        truth: the reference plane, of the same shape.

    Returns:
        The score, which is 1 for identical planes, and NaN for a constant `truth`.
    """
    p, g = prediction.astype(float), truth.astype(float)
    preserved_information = reference_information = 0.0
    for scale, size in enumerate((17, 9, 5, 3)):
        if scale:
            p, g = (_apply_valid_gaussian(plane, size)[::2, ::2] for plane in (p, g))
        mean_p, mean_g = _apply_valid_gaussian(p, size), _apply_valid_gaussian(g, size)
        variance_p = np.maximum(_apply_valid_gaussian(p * p, size) - mean_p**2, 0)
        variance_g = _apply_valid_gaussian(g * g, size) - mean_g**2
        variance_g = np.where(variance_g < 1e-10, 0, variance_g)
        covariance = _apply_valid_gaussian(p * g, size) - mean_p * mean_g
        gain = np.where((variance_g > 0) & (variance_p >= 1e-10), np.maximum(covariance / (variance_g + 1e-10), 0), 0)
        distortion = np.maximum(variance_p - gain * covariance, 1e-10)
        preserved_information += np.log1p(gain**2 * variance_g / (distortion + 2)).sum()
        reference_information += np.log1p(variance_g / 2).sum()
    return float(preserved_information / reference_information) if reference_information else float("nan")


def piqe(plane: np.ndarray) -> float:
    """Return the PIQE (Venkatanath et al. 2015) of an (h, w) `plane`, from 0 (best) to 100 (worst)."""
    plane = np.pad(plane.astype(float), [(0, -size % 16) for size in plane.shape], "symmetric")
    blocks = split_into_crops(_normalize_local_contrast(np.round(255 * plane / (plane.max() or 1))), 16)
    variance = blocks.var(axis=(1, 2), ddof=1)
    blocks, variance = blocks[variance > 0.1], variance[variance > 0.1]
    edges = np.stack([blocks[:, 0], blocks[:, -1], blocks[:, :, 0], blocks[:, :, -1]], axis=1)
    segments = np.lib.stride_tricks.sliding_window_view(edges, 6, axis=-1)
    has_artifact = (segments.std(axis=-1, ddof=1) < 0.1).any(axis=(1, 2))
    # The reference code excludes columns 7 and 9 from the surround, although the center is columns 7 and 8.
    surround = np.delete(blocks, [7, 9], axis=2).std(axis=(1, 2), ddof=1)
    contrast = blocks[:, :, 7:9].std(axis=(1, 2), ddof=1) / np.maximum(surround, 1e-12)
    std = np.sqrt(variance)
    is_noisy = std > 2 * np.abs(std - contrast) / np.maximum(std, contrast)
    return float(100 * (1 + np.sum(has_artifact * (1 - variance) + is_noisy * variance)) / (1 + len(blocks)))


@dataclass(frozen=True)
class NiqeModel:
    """The mean (36,) and covariance (36, 36) of the NIQE features of undistorted images."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "NiqeModel":
        """Read a .mat or .npz file that holds one vector of length 36 and one 36×36 matrix, under any names."""
        try:
            stored = np.load(path, allow_pickle=False) if Path(path).suffix == ".npz" else io.loadmat(path)
            arrays = {np.squeeze(value).shape: np.squeeze(value) for value in stored.values()}
            return cls(arrays[(36,)].astype(float), arrays[(36, 36)].astype(float))
        except Exception as error:  # the two readers have many exception types
            raise UserError(
                f"{path} is not a readable NIQE model. Pass a .mat or .npz file that holds a mean of 36 features "
                "and their 36×36 covariance, such as the authors' modelparameters.mat."
            ) from error


def niqe(plane: np.ndarray, model: NiqeModel) -> float:
    """Return the NIQE (Mittal et al. 2013) of an (h, w) `plane`, or NaN if it has fewer than two 96×96 blocks.

    The score is the distance of the plane's features from `model`. Lower is better.
    """
    features = compute_niqe_features(plane)
    if len(features) < 2:
        return float("nan")
    difference = model.mean - features.mean(axis=0)
    return float(np.sqrt(difference @ np.linalg.pinv((model.covariance + np.cov(features.T)) / 2) @ difference))


def compute_niqe_features(plane: np.ndarray) -> np.ndarray:
    """Return the features of each complete, non-constant 96×96 block of `plane`, with shape (n, 36)."""
    height, width = (size // NIQE_BLOCK_SIZE * NIQE_BLOCK_SIZE for size in plane.shape)
    if not height * width:
        return np.zeros((0, 36))
    full = np.round(plane[:height, :width].astype(float))
    columns = []
    for image, size in ((full, NIQE_BLOCK_SIZE), (_downsample_rows(_downsample_rows(full).T).T, NIQE_BLOCK_SIZE // 2)):
        blocks = split_into_crops(_normalize_local_contrast(image), size)
        shape, left, right = _fit_generalized_gaussian(blocks)
        columns += [shape, (left + right) / 2]
        for shift in ((0, 1), (1, 0), (1, 1), (1, -1)):
            shape, left, right = _fit_generalized_gaussian(blocks * np.roll(blocks, shift, (1, 2)))
            columns += [shape, (right - left) * special.gamma(2 / shape) / special.gamma(1 / shape), left, right]
    features = np.stack(columns, axis=1)
    return features[np.isfinite(features).all(axis=1)]


def _apply_valid_gaussian(plane: np.ndarray, size: int) -> np.ndarray:
    radius = size // 2
    return ndimage.gaussian_filter(plane, size / 5, radius=radius)[radius:-radius, radius:-radius]


def _normalize_local_contrast(plane: np.ndarray) -> np.ndarray:
    mean, square = (ndimage.gaussian_filter(values, 7 / 6, radius=3, mode="nearest") for values in (plane, plane**2))
    return (plane - mean) / (np.sqrt(np.abs(square - mean**2)) + 1)


def _downsample_rows(plane: np.ndarray) -> np.ndarray:
    """Halve the row count with an anti-aliased bicubic kernel."""
    taps = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256
    return ndimage.correlate1d(plane, taps, axis=0, mode="reflect")[1::2]


def _fit_generalized_gaussian(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit an asymmetric generalized Gaussian to each block's moments. Return its shape and left and right scales."""
    shapes = np.arange(0.2, 10.0005, 0.001)
    ratios = special.gamma(2 / shapes) ** 2 / (special.gamma(1 / shapes) * special.gamma(3 / shapes))
    with np.errstate(invalid="ignore", divide="ignore"):
        left, right = (np.sqrt((blocks**2 * mask).sum((1, 2)) / mask.sum((1, 2))) for mask in (blocks < 0, blocks > 0))
        skew = left / right
        ratio = (
            np.abs(blocks).mean((1, 2)) ** 2
            / (blocks**2).mean((1, 2))
            * (skew**3 + 1)
            * (skew + 1)
            / (skew**2 + 1) ** 2
        )
    shape = shapes[np.abs(ratios - ratio[:, None]).argmin(axis=1)]
    to_scale = np.sqrt(special.gamma(1 / shape) / special.gamma(3 / shape))
    return shape, left * to_scale, right * to_scale
