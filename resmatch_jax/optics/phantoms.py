"""Simulated 2D specimens, and isotropic 3D specimens on cubic voxels."""

import dataclasses
import itertools
import math

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from resmatch_jax.optics import formation

Shape = tuple[int, int, int]


@dataclasses.dataclass(frozen=True)
class ObjectDensities:
    """The number of objects of each kind per million voxels."""

    fibers: float = 12.0
    vesicles: float = 12.0
    puncta: float = 80.0
    cells: float = 0.0
    """Filled spheres with a random texture."""


def generate_phantom_3d(
    rng: np.random.Generator, shape: Shape, densities: ObjectDensities
) -> Float[np.ndarray, "z y x"]:
    """Return a random float32 fluorophore density of the ZYX `shape`. Objects extend beyond the volume's faces."""
    volume = np.zeros(shape, np.float32)
    kinds = (
        (densities.fibers, _sample_fiber),
        (densities.vesicles, _sample_vesicle),
        (densities.puncta, _sample_punctum),
    )
    for density, sample_object in kinds:
        for _ in range(round(density * volume.size / 1e6)):
            offsets, weight = sample_object(rng)
            _splat_points(volume, rng.uniform(0, shape) + offsets, weight * rng.uniform(0.4, 1.0))
    if densities.cells:
        volume += _draw_cells(rng, shape, round(densities.cells * volume.size / 1e6))
    return volume


def _sample_directions(rng: np.random.Generator, count: int) -> np.ndarray:
    vectors = rng.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _sample_fiber(rng: np.random.Generator) -> tuple[np.ndarray, float]:
    step = 0.25
    count = int(rng.uniform(80, 240) / step)
    bends = ndimage.gaussian_filter1d(rng.normal(0, 0.04, (count, 3)), 20, axis=0)
    headings = _sample_directions(rng, 1) + np.cumsum(bends, axis=0)
    path = np.cumsum(step * headings / np.linalg.norm(headings, axis=1, keepdims=True), axis=0)
    return path - path[count // 2], step


def _sample_vesicle(rng: np.random.Generator) -> tuple[np.ndarray, float]:
    radius, points_per_area = rng.uniform(3, 9), 8
    count = int(4 * math.pi * radius**2 * points_per_area)
    # A Fibonacci lattice covers the sphere evenly, whereas random points would add noise to its density.
    height = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * math.pi * (3 - math.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return radius * np.stack([height, ring * np.cos(angle), ring * np.sin(angle)], axis=1), 0.25 / points_per_area


def _sample_punctum(rng: np.random.Generator) -> tuple[np.ndarray, float]:
    return rng.normal(0, rng.uniform(0.1, 0.8), (32, 3)), 6 / 32


def _draw_cells(rng: np.random.Generator, shape: Shape, count: int) -> np.ndarray:
    z, y, x = np.ogrid[: shape[0], : shape[1], : shape[2]]
    cells = np.zeros(shape, np.float32)
    for center in rng.uniform(0, shape, (count, 3)):
        distance = np.sqrt((z - center[0]) ** 2 + (y - center[1]) ** 2 + (x - center[2]) ** 2, dtype=np.float32)
        np.maximum(cells, rng.uniform(0.02, 0.06) * np.clip(rng.uniform(6, 16) - distance, 0, 1), out=cells)
    texture = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 1.2)
    return cells * np.exp(0.4 * texture / texture.std())


def _splat_points(volume: np.ndarray, points: np.ndarray, weight: float) -> None:
    """Distribute each point's weight over its eight nearest voxels."""
    corner = np.floor(points).astype(int)
    for offset in itertools.product((0, 1), repeat=3):
        voxel = corner + offset
        weights = weight * np.prod(1 - np.abs(points - voxel), axis=1)
        is_inside = np.all((voxel >= 0) & (voxel < volume.shape), axis=1)
        np.add.at(volume, tuple(voxel[is_inside].T), weights[is_inside])


def generate_phantom_2d(size: int = 768, seed: int = 0, fwhm: float = 3.6) -> np.ndarray:
    """Return a square image of filaments and pits with a peak of 1, blurred by a Gaussian of `fwhm` pixels."""
    rng, area = np.random.default_rng(seed), (size / 768) ** 2
    points, weights = [], []
    for _ in range(max(round(34 * size / 768), 2)):
        curvature = np.interp(
            np.arange(3 * size), np.arange(0, 3 * size + 200, 200), rng.normal(0, 0.003, -(-3 * size // 200) + 1)
        )
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(curvature)
        path = 0.5 * np.cumsum(np.stack([np.sin(heading), np.cos(heading)], axis=1), axis=0)
        points.append(path - path[len(path) // 2] + rng.uniform(0, size, 2))
        weights.append(np.full(len(path), rng.uniform(0.5, 1)))
    circle = np.exp(2j * np.pi * np.arange(48) / 48)
    for _ in range(max(round(90 * area), 1)):
        ring = rng.choice([0.5, 2.6, 3.2]) * circle
        points.append(np.stack([ring.real, ring.imag], axis=1) + rng.uniform(0, size, 2))
        weights.append(np.full(len(ring), rng.uniform(0.3, 0.8)))

    # Drawn on a finer and wider grid, which keeps lines smooth and the blur from wrapping around.
    oversampling, margin = 2, 16
    grid_size = oversampling * (size + 2 * margin)
    rows, columns = (oversampling * (np.concatenate(points) + margin)).T
    density = np.histogram2d(rows, columns, grid_size, [(0, grid_size)] * 2, weights=np.concatenate(weights))[0]
    transfer = np.exp(
        -2
        * (np.pi * oversampling * fwhm / 2.355 * np.asarray(formation.compute_radial_frequencies(density.shape))) ** 2
    )
    core = slice(oversampling * margin, -oversampling * margin, oversampling)
    image = np.maximum(np.asarray(formation.blur_image(density, transfer))[core, core], 0)  # type: ignore[arg-type]
    return image / image.max()


def generate_cell_phantom(size: int = 768, seed: int = 0) -> np.ndarray:
    """Return an unblurred square image of a cell: a textured nucleus, filled organelles, filaments and pits."""
    rng = np.random.default_rng([seed, 1])
    positions = np.add.outer(np.arange(size), 1j * np.arange(size))

    def draw_ellipse(center: complex, radius: float, aspect: float) -> np.ndarray:
        rotated = (positions - center) * np.exp(1j * rng.uniform(0, np.pi))
        return np.clip((radius - np.hypot(rotated.real / aspect, rotated.imag)) + 0.5, 0, 1)

    def draw_texture(sigma: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.standard_normal((size, size)), sigma)
        return noise / noise.std()

    center = size * complex(*rng.uniform(0.4, 0.6, 2))
    nucleus = draw_ellipse(center, 0.16 * size, 1.3)
    chromatin = np.exp(0.2 * draw_texture(2.5) + 0.12 * draw_texture(8))
    for _ in range(3):
        chromatin *= 1 - 0.7 * draw_ellipse(center + size * complex(*rng.uniform(-0.09, 0.09, 2)), 0.022 * size, 1.2)
    organelles = np.zeros((size, size))
    for _ in range(max(round(40 * (size / 768) ** 2), 2)):
        organelle = draw_ellipse(complex(*rng.uniform(0, size, 2)), rng.uniform(4, 9), rng.uniform(1, 4))
        organelles = np.maximum(organelles, rng.uniform(0.15, 0.3) * organelle)
    cytoplasm = 0.015 + 1.5 * generate_phantom_2d(size, seed, fwhm=1.5) + organelles
    return ((1 - nucleus) * cytoplasm + 0.2 * nucleus * chromatin).astype(np.float32)
