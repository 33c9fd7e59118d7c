"""The layers that show a result on top of its input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image as ImageLayer
from scipy.linalg import block_diag

from resmatch_jax.napari_plugin.restoration import Restoration

_MAX_CONTRAST_PIXELS = 2**20


class ResultLayers(NamedTuple):
    """The layers of one result. `samples` has one more axis in front."""

    mean: ImageLayer
    std: ImageLayer
    samples: ImageLayer | None


def add_result_layers(
    viewer: ViewerModel, source: ImageLayer, restoration: Restoration, name: str, plane_index: Sequence[int] = ()
) -> ResultLayers:
    """Add the samples, σ and the mean, of which only the mean is visible at first.

    Args:
        viewer: The viewer.
        source: The input layer, whose transforms the results follow.
        restoration: The result and its model.
        name: The prefix of the layers' names.
        plane_index: The index of the restored plane in `source`, if the result is one plane of a stack.
    """
    result, model = restoration.result, restoration.model
    geometry = _compute_geometry(source, model.description.scale, model.description.offset, plane_index)
    style = {"colormap": source.colormap, "blending": source.blending, "contrast_limits": _compute_limits(result.mean)}

    def add_layer(kind: str, data: np.ndarray, **options: Any) -> ImageLayer:
        metadata = {"resmatch": {"kind": kind, "model": model.name, "fingerprint": model.fingerprint}}
        return viewer.add_layer(
            ImageLayer(data, name=f"{name} {kind}", rgb=False, metadata=metadata, visible=kind == "mean", **options)
        )

    samples = None
    if result.samples is not None:
        samples = add_layer("samples", result.samples, **_prepend_sample_axis(geometry), **style)
    std_limits = 0, _compute_limits(result.std)[1]
    std = add_layer("std", result.std, colormap="magma", contrast_limits=std_limits, **geometry)
    return ResultLayers(add_layer("mean", result.mean, **geometry, **style), std, samples)


def _compute_geometry(
    source: ImageLayer, zoom: int, offset: Sequence[float], plane_index: Sequence[int]
) -> dict[str, Any]:
    """Return the transforms that center the source's pixel i on the result's pixel zoom·i + offset."""
    ndim, scale, translate = source.ndim, np.array(source.scale), np.array(source.translate)
    # The source's rotation, shear and affine transform are combined into the result's `affine`.
    linear = source.affine.linear_matrix @ source.rotate @ _get_shear_matrix(source)
    affine = block_diag(linear, 1)
    affine[:-1, -1] = source.data_to_world(np.zeros(ndim)) - linear @ translate
    origin = np.array([*(plane_index or [0] * (ndim - 2)), *(-np.array(offset) / zoom)])
    return {
        "scale": scale / [*[1] * (ndim - 2), zoom, zoom],
        "translate": translate + scale * origin,
        "affine": affine,
        "units": source.units,
        "axis_labels": source.axis_labels,
    }


def _get_shear_matrix(layer: ImageLayer) -> np.ndarray:
    if layer.shear.ndim == 2:
        return layer.shear
    matrix = np.eye(layer.ndim)
    matrix[np.triu_indices(layer.ndim, 1)] = layer.shear
    return matrix


def _prepend_sample_axis(geometry: dict[str, Any]) -> dict[str, Any]:
    first_values = {"scale": 1, "translate": 0, "units": "pixel", "axis_labels": "sample"}
    return {"affine": block_diag(1, geometry["affine"])} | {
        key: (value, *geometry[key]) for key, value in first_values.items()
    }


def _compute_limits(pixels: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(pixels.ravel()[:: pixels.size // _MAX_CONTRAST_PIXELS | 1], [0.1, 99.9]).tolist()
    return low, high if high > low else low + 1
