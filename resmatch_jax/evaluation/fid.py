"""FID (Heusel et al. 2017) as ResMatching computes it, on the 768 features of Inception-v3's layer Mixed_6e."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from resmatch_jax.evaluation.backbones import Backbone, Features, Weights, build_crop_mapper, convolve_torch_kernel

_INPUT_SIZE = 299


class Gaussian(NamedTuple):
    """A distribution of features: their mean (d,), and a factor F (k, d) of their unbiased covariance FᵀF."""

    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def from_features(cls, features: Float[np.ndarray, "n d"]) -> "Gaussian":
        """Fit the distribution to n ≥ 2 feature vectors."""
        mean = features.mean(0, dtype=float)
        return cls(mean, np.linalg.qr(features - mean, mode="r") / np.sqrt(len(features) - 1))


def compute_frechet_distance(a: Gaussian, b: Gaussian) -> float:
    """Return ‖μa - μb‖² + tr(Σa + Σb - 2(ΣaΣb)^½).

    The trace of the square root equals the nuclear norm of FaFbᵀ. This also holds for singular covariances, such as
    that of the 225 crops of one image.
    """
    root_trace = np.linalg.norm(a.factor @ b.factor.T, "nuc")
    return float(np.sum((a.mean - b.mean) ** 2) + np.sum(a.factor**2) + np.sum(b.factor**2) - 2 * root_trace)


class InceptionFeatures:
    """Maps grayscale images in [0, 1], truncated to 8 bits, to features. `label` identifies the `backbone`."""

    def __init__(self, backbone: Backbone) -> None:
        self.label = backbone.label
        network = functools.partial(_apply_inception, is_2015_version=backbone.name == "inception-2015")
        self._features = build_crop_mapper(network, backbone, cpu_batch_size=4)

    def __call__(self, images: Float[np.ndarray, "n h w"]) -> Float[np.ndarray, "n 768"]:
        return np.array(list(self._features(np.floor(255 * images.astype(np.float32)))))


def _build_resize_matrix(size: int) -> np.ndarray:
    """Return the (299, size) matrix of bilinear weights, without a half-pixel shift, as in TensorFlow 1."""
    positions = np.minimum(np.arange(_INPUT_SIZE) * size / _INPUT_SIZE, size - 1)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(size)), 0).astype(np.float32)


def _apply_inception(weights: Weights, image: Float[Array, "h w"], is_2015_version: bool) -> Float[Array, " 768"]:
    """The 2015 version differs from torchvision's in its input scaling, and excludes padding from average pooling."""

    def apply_unit(x: Features, name: str, stride: int = 1, valid: bool = False) -> Features:
        x = convolve_torch_kernel(x, weights[f"{name}.conv.weight"], stride, (0, 0) if valid or stride > 1 else None)
        gain = weights[f"{name}.bn.weight"] / jnp.sqrt(weights[f"{name}.bn.running_var"] + 1e-3)
        return nn.relu((x - weights[f"{name}.bn.running_mean"]) * gain + weights[f"{name}.bn.bias"])

    def apply_unit_chain(x: Features, name: str, length: int) -> Features:
        return functools.reduce(apply_unit, (f"{name}_{index}" for index in range(1, length + 1)), x)

    def apply_mixed_block(x: Features, name: str, branches: dict[str, int]) -> Features:
        pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=not is_2015_version)
        branch_outputs = [apply_unit_chain(x, f"{name}.{branch}", length) for branch, length in branches.items()]
        return jnp.concatenate(
            [apply_unit(x, f"{name}.branch1x1"), *branch_outputs, apply_unit(pooled, f"{name}.branch_pool")], -1
        )

    def apply_max_pool(x: Features) -> Features:
        return nn.max_pool(x, (3, 3), (2, 2))

    half_range = 128 if is_2015_version else 127.5
    resized = _build_resize_matrix(image.shape[0]) @ image @ _build_resize_matrix(image.shape[1]).T
    x = jnp.broadcast_to(((resized - half_range) / half_range)[None, :, :, None], (1, _INPUT_SIZE, _INPUT_SIZE, 3))
    x = apply_max_pool(
        apply_unit(apply_unit(apply_unit(x, "Conv2d_1a_3x3", 2), "Conv2d_2a_3x3", valid=True), "Conv2d_2b_3x3")
    )
    x = apply_max_pool(apply_unit(apply_unit(x, "Conv2d_3b_1x1"), "Conv2d_4a_3x3", valid=True))
    for name in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
        x = apply_mixed_block(x, name, {"branch5x5": 2, "branch3x3dbl": 3})
    double_branch = apply_unit(apply_unit_chain(x, "Mixed_6a.branch3x3dbl", 2), "Mixed_6a.branch3x3dbl_3", 2)
    x = jnp.concatenate([apply_unit(x, "Mixed_6a.branch3x3", 2), double_branch, apply_max_pool(x)], -1)
    for name in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
        x = apply_mixed_block(x, name, {"branch7x7": 3, "branch7x7dbl": 5})
    return x.mean((0, 1, 2))
