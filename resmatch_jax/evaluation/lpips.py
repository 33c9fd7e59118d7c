"""LPIPS (Zhang et al. 2018): a distance between classifier features, weighted to match perceptual judgments."""

from collections.abc import Iterator
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from resmatch_jax.evaluation.backbones import Backbone, Features, Weights, build_crop_mapper, convolve_torch_kernel

_HEADS_PATH = Path(__file__).with_name("lpips_heads.npz")  # version 0.1 of the authors' channel weights
_SHIFT, _SCALE = np.float32([-0.030, -0.088, -0.188]), np.float32([0.458, 0.448, 0.450])


def _apply_layer(
    weights: Weights, index: int, x: Features, stride: int = 1, pad: tuple[int, int] | None = None
) -> Features:
    return nn.relu(
        convolve_torch_kernel(x, weights[f"features.{index}.weight"], stride, pad) + weights[f"features.{index}.bias"]
    )


def _iterate_alexnet_features(weights: Weights, x: Features) -> Iterator[Features]:
    yield (x := _apply_layer(weights, 0, x, stride=4, pad=(2, 2)))
    for index in (3, 6):
        yield (x := _apply_layer(weights, index, nn.max_pool(x, (3, 3), (2, 2))))
    for index in (8, 10):
        yield (x := _apply_layer(weights, index, x))


def _iterate_vgg16_features(weights: Weights, x: Features) -> Iterator[Features]:
    for stage in ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)):
        for index in stage:
            x = _apply_layer(weights, index, x)
        yield x
        x = nn.max_pool(x, (2, 2), (2, 2))


LPIPS_NETWORKS = {"alexnet": _iterate_alexnet_features, "vgg16": _iterate_vgg16_features}


class Lpips:
    """LPIPS of grayscale images in [0, 1], of at least 32 pixels per axis. `label` identifies the `backbone`."""

    def __init__(self, backbone: Backbone) -> None:
        self.label = backbone.label
        with np.load(_HEADS_PATH) as stored:
            heads = [stored[f"{backbone.name}_{tap}"] for tap in range(5)]

        def compute_embedding(weights: Weights, image: Float[Array, "h w"]) -> Array:
            """Return a vector whose squared distance from another image's vector is their LPIPS."""
            taps = LPIPS_NETWORKS[backbone.name](weights, (2 * image[None, ..., None] - 1 - _SHIFT) / _SCALE)
            vectors = []
            for features, head in zip(taps, heads, strict=True):
                normalized = features / (jnp.linalg.norm(features, axis=-1, keepdims=True) + 1e-10)
                vectors.append((normalized * np.sqrt(head / normalized[..., 0].size)).ravel())
            return jnp.concatenate(vectors)

        self._embed_images = build_crop_mapper(compute_embedding, backbone, cpu_batch_size=32)

    def __call__(
        self, truth: Float[np.ndarray, "n h w"], *predictions: Float[np.ndarray, "n h w"]
    ) -> Float[np.ndarray, "k n"]:
        """Return the distance of every image in each of k `predictions` from the same image in `truth`."""
        groups = zip(truth, *predictions, strict=True)
        embeddings = self._embed_images(np.asarray(image, np.float32) for group in groups for image in group)
        distances = [[np.square(next(embeddings) - reference).sum() for _ in predictions] for reference in embeddings]
        return np.array(distances).T
