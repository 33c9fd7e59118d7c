"""Procedural specimens for training: sums of layers, each of which is a shape multiplied by a fill.

Images are periodic and unblurred, with arbitrary non-negative intensities.
"""

import numpy as np
from scipy import fft, ndimage, spatial

Generator = np.random.Generator


def draw_specimen(rng: Generator, size: int = 512) -> np.ndarray:
    """Return a random float32 specimen of `size` × `size` pixels."""
    image = np.zeros((size, size), np.float32)
    for _ in range(rng.choice([1, 2, 3], p=[0.5, 0.35, 0.15])):
        draw_shape = rng.choice(list(_SHAPE_PROBABILITIES), p=list(_SHAPE_PROBABILITIES.values()))
        shape = draw_shape(rng, size)
        layer = shape * _draw_fill(rng, size)
        layer = layer if layer.any() else shape
        # The amplitude after a typical blur, so that sparse layers do not hide the others.
        image += layer * (_sample_log_uniform(rng, 0.2, 1) / (_blur_gaussian(layer, 3).max() + 1e-9))
    if rng.random() < 0.4:
        glow = _blur_gaussian(image, _sample_log_uniform(rng, 5, 40)) * _sample_log_uniform(rng, 0.1, 3)
        image += glow + image.mean() * rng.random() * np.exp(0.5 * _draw_smooth_noise(rng, size, size / 8))
    return np.maximum(image, 0).astype(np.float32) if image.std() > 1e-4 else draw_specimen(rng, size)


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _compute_frequencies(size: int, stretch: float = 1.0, angle: float = 0.0) -> np.ndarray:
    rows, columns = fft.fftfreq(size).astype(np.float32)[:, None], fft.rfftfreq(size).astype(np.float32)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return np.hypot(stretch * (cos * rows + sin * columns), cos * columns - sin * rows)


def _compute_gaussian_transfer(frequencies: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(np.maximum(-2 * (np.pi * sigma * frequencies) ** 2, -30))  # the limit avoids subnormal numbers


def _apply_filter(image: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    return fft.irfft2(fft.rfft2(image.astype(np.float32)) * transfer, image.shape)


def _blur_gaussian(image: np.ndarray, sigma: float) -> np.ndarray:
    return _apply_filter(image, _compute_gaussian_transfer(_compute_frequencies(len(image)), sigma))


def _draw_gaussian_field(rng: Generator, transfer: np.ndarray) -> np.ndarray:
    field = _apply_filter(rng.standard_normal((len(transfer),) * 2, np.float32), transfer)
    return (field - field.mean()) / (field.std() + 1e-20)


def _draw_smooth_noise(rng: Generator, size: int, sigma: float) -> np.ndarray:
    return _draw_gaussian_field(rng, _compute_gaussian_transfer(_compute_frequencies(size), sigma))


def _draw_texture(rng: Generator, size: int, slope: float) -> np.ndarray:
    """Return a Gaussian field of unit variance whose power spectrum falls as frequency**-slope."""
    stretch = _sample_log_uniform(rng, 1, 6) if rng.random() < 0.12 else 1.0
    frequencies = _compute_frequencies(size, stretch, rng.uniform(0, np.pi))
    return _draw_gaussian_field(rng, np.hypot(frequencies, _sample_log_uniform(rng, 1 / 600, 1 / 60)) ** (-slope / 2))


def _splat_points(points: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Add each weight to the four pixels around its point."""
    corners = np.floor(points).astype(int)
    image = np.zeros(size * size)
    for offset in np.ndindex(2, 2):
        rows, columns = ((corners + offset) % size).T
        image += np.bincount(rows * size + columns, weights * (1 - abs(points - corners - offset)).prod(1), size**2)
    return image.reshape(size, size).astype(np.float32)


def _draw_puncta(rng: Generator, size: int, density: float) -> np.ndarray:
    count = max(round(density * size**2), 3)
    brightness = rng.lognormal(0, rng.uniform(0.1, 0.9), count)
    positions = rng.uniform(0, size, (count, 2))
    points = _splat_points(positions.round() if rng.random() < 0.5 else positions, brightness, size)
    return np.maximum(_blur_gaussian(points, _sample_log_uniform(rng, 0.7, 3)), 0) if rng.random() < 0.25 else points


def _draw_fill(rng: Generator, size: int) -> np.ndarray:
    kind = rng.random()
    if kind < 0.2:
        return np.ones((size, size), np.float32)
    if kind < 0.55:
        return np.maximum(1 + rng.uniform(0.08, 0.5) * _draw_texture(rng, size, rng.uniform(1, 3.5)), 0)
    if kind < 0.8:
        return np.exp(rng.uniform(0.15, 1.1) * _draw_texture(rng, size, rng.uniform(0.5, 4)))
    puncta = _draw_puncta(rng, size, _sample_log_uniform(rng, 5e-4, 0.1))
    return puncta + puncta.mean() * rng.choice([0, 0.3, 1, 5])


def _fill_or_outline(rng: Generator, depth: np.ndarray) -> np.ndarray:
    """Return a filled or hollow shape. `depth` is the signed distance from its outline in pixels, positive inside."""
    kind, filled = rng.random(), np.clip(depth + 0.5, 0, 1)
    if kind < 0.55:
        return filled
    if kind < 0.7:  # the projection of a round body
        return np.sqrt(np.maximum(depth, 0))
    return np.exp(-np.minimum((depth / _sample_log_uniform(rng, 0.6, 3)) ** 2, 30)) + rng.choice([0, 0.15]) * filled


def _draw_everything(rng: Generator, size: int) -> np.ndarray:
    return np.ones((size, size), np.float32)


def _draw_blobs(rng: Generator, size: int) -> np.ndarray:
    field = _draw_smooth_noise(rng, size, _sample_log_uniform(rng, 3, 60))
    slope = np.hypot(*np.gradient(field))
    return _fill_or_outline(rng, (field - rng.uniform(-0.5, 1.4)) / np.hypot(slope, 0.5 * slope.mean()))


def _draw_ellipses(rng: Generator, size: int) -> np.ndarray:
    radius = _sample_log_uniform(rng, 1.5, 200)
    count = int(np.clip(_sample_log_uniform(rng, 0.02, 0.6) * size**2 / (np.pi * radius**2), 2, 1500))
    depth, brightness = np.full((size, size), -20, np.float32), np.zeros((size, size), np.float32)
    max_aspect, dispersion = rng.choice([1, 1.5, 4]), rng.uniform(0.05, 0.4)
    for _ in range(count):
        major, aspect = min(radius * rng.lognormal(0, dispersion), 0.45 * size), rng.uniform(1, max_aspect)
        center, angle = rng.uniform(0, size, 2), rng.uniform(0, np.pi)
        rows, columns = (np.arange(int(c - major - 8), int(c + major + 8)) for c in center)
        rotated = ((rows[:, None] - center[0]) + 1j * (columns - center[1])) * np.exp(1j * angle)
        inside = (major - np.hypot(rotated.real, aspect * rotated.imag)) / aspect
        region = np.ix_(rows % size, columns % size)
        brightness[region] = np.where(inside > depth[region], rng.lognormal(0, dispersion), brightness[region])
        depth[region] = np.maximum(depth[region], inside)
    return brightness * _fill_or_outline(rng, depth)


def _draw_curves(rng: Generator, size: int, coverage: float) -> np.ndarray:
    """Return the line density of smooth random curves, whose total length is `coverage` times the image's area."""
    length, persistence = _sample_log_uniform(rng, 12, 900), _sample_log_uniform(rng, 12, 800)
    count, point_count = max(round(coverage * size**2 / length), 2), int(length / 0.7)
    curvature = ndimage.uniform_filter1d(rng.normal(0, 1 / persistence, (count, point_count)), 30, 1) * 30**0.5
    direction = rng.uniform(0, 2 * np.pi) + rng.normal(0, rng.choice([0.2, 0.6, 4, 4]), (count, 1))
    path = 0.7 * np.cumsum(np.exp(1j * (direction + 0.7 * np.cumsum(curvature, 1))), 1)
    points = np.stack([path.real, path.imag], -1) + rng.uniform(0, size, (count, 1, 2))
    brightness = rng.lognormal(0, rng.uniform(0.05, 0.7), count).repeat(point_count)
    return _splat_points(points.reshape(-1, 2), brightness, size)


def _draw_filaments(rng: Generator, size: int) -> np.ndarray:
    return _draw_curves(rng, size, _sample_log_uniform(rng, 0.003, 0.25))


def _draw_tubes(rng: Generator, size: int) -> np.ndarray:
    radius = _sample_log_uniform(rng, 1.2, 16)
    axes = _draw_curves(rng, size, _sample_log_uniform(rng, 0.02, 0.3) / radius)
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(axes < 0.3 * np.median(axes[axes > 0])), 0.8)
    return _fill_or_outline(rng, radius * np.exp(0.2 * rng.random() * _draw_smooth_noise(rng, size, 8)) - distance)


def _draw_tissue(rng: Generator, size: int) -> np.ndarray:
    """Return the membranes or the bodies of packed cells."""
    diameter = _sample_log_uniform(rng, 10, 120)
    seeds = rng.uniform(0, size, (max(round((size / diameter) ** 2), 4), 2))
    warp = np.stack([_draw_smooth_noise(rng, size, diameter / 3) for _ in range(2)]) * rng.uniform(0, diameter / 10)
    positions = (np.indices((size, size)) + warp).reshape(2, -1).T
    distances, indices = spatial.KDTree(seeds, boxsize=size).query(positions, 2)
    depth = np.diff(distances).reshape(size, size) / 2 - rng.choice([0, 0.06]) * diameter
    return rng.lognormal(0, 0.3, len(seeds))[indices[:, 0]].reshape(size, size) * _fill_or_outline(rng, depth)


def _draw_sparse_puncta(rng: Generator, size: int) -> np.ndarray:
    return _draw_puncta(rng, size, _sample_log_uniform(rng, 1e-4, 0.01))


_SHAPE_PROBABILITIES = {
    _draw_everything: 0.13,
    _draw_blobs: 0.17,
    _draw_ellipses: 0.2,
    _draw_filaments: 0.13,
    _draw_tubes: 0.1,
    _draw_tissue: 0.05,
    _draw_sparse_puncta: 0.22,
}
