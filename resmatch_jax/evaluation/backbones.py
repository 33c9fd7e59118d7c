"""The pretrained networks of LPIPS and FID: loading their weights, and running them on crops."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from resmatch_jax.data.image import wrap_read_errors
from resmatch_jax.errors import UserError
from resmatch_jax.networks import convolution
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.cache import get_cache_directory
from resmatch_jax.runtime.compilation import enable_compilation_cache
from resmatch_jax.runtime.device_map import DeviceMap
from resmatch_jax.runtime.precision import use_matmul_precision
from resmatch_jax.storage.download import compute_sha256, download_file
from resmatch_jax.storage.paths import PathLike, as_path
from resmatch_jax.storage.torch_checkpoint import read_state_dict

Weights = Mapping[str, Any]  # with PyTorch's names and layout
Features = Float[Array, "n h w c"]


@dataclass(frozen=True)
class _WeightSource:
    location: str  # a URL, or a repository on huggingface.co
    checksum: str  # a prefix of the file's SHA-256

    @property
    def is_on_hub(self) -> bool:
        return "://" not in self.location

    @property
    def file_name(self) -> str:
        return self.location.rpartition("/")[2] + (".safetensors" if self.is_on_hub else "")

    @property
    def url(self) -> str:
        if self.is_on_hub:
            return f"https://huggingface.co/{self.location}/resolve/main/model.safetensors"
        return self.location


WEIGHT_SOURCES = {
    "alexnet": _WeightSource("https://download.pytorch.org/models/alexnet-owt-7be5be79.pth", "7be5be79"),
    "vgg16": _WeightSource("timm/vgg16.tv_in1k", "57b026918159a6bf"),
    "inception-2015": _WeightSource(
        "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/weights-inception-2015-12-05-6726825d.pth",
        "6726825d",
    ),
    "inception-torchvision": _WeightSource("timm/inception_v3.tv_in1k", "9c452c63a67fd03a"),
}


class Backbone(NamedTuple):
    """The convolutional weights of a pretrained classifier."""

    name: str
    label: str  # reported with a score: the name, and the checksum if it is not the published one
    weights: Weights


def load_backbone(name: str, directory: PathLike | None = None) -> Backbone:
    """Load the weights of a pretrained network.

    Args:
        name: a key of `WEIGHT_SOURCES`.
        directory: the directory of the weight file, by default $RESMATCH_BACKBONES. If neither is set, the file is
            downloaded on first use.

    Returns:
        The weights, without those of the classification head.
    """
    source, directory = WEIGHT_SOURCES[name], directory or os.environ.get("RESMATCH_BACKBONES")
    path = as_path(directory) / source.file_name if directory else _download_weights(source)
    if not path.is_file():
        raise UserError(f"{path} does not exist. Download {source.url} and save it at that path.")
    digest = compute_sha256(path)
    label = name if digest.startswith(source.checksum) else f"{name} with other weights ({digest[:8]})"
    weights = _read_safetensors(path) if source.is_on_hub else read_state_dict(path)
    return Backbone(name, label, {key: value for key, value in weights.items() if _is_convolutional(key)})


def _is_convolutional(key: str) -> bool:
    """Exclude the classification heads, which are unused and account for most of the file size."""
    return key.startswith(("features.", "Conv2d_", "Mixed_5", "Mixed_6")) and not key.endswith("num_batches_tracked")


def _download_weights(source: _WeightSource) -> Path:
    if not source.is_on_hub:
        return download_file([source.location], get_cache_directory() / "backbones" / source.file_name, source.checksum)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source.location, "model.safetensors"))
    except Exception as error:  # the exception types depend on the HTTP library of its version
        raise UserError(
            f"{source.location} could not be downloaded from huggingface.co ({type(error).__name__}). Try again, "
            f"or save {source.url} as DIR/{source.file_name} and pass --backbones DIR."
        ) from error


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors import safe_open

    with wrap_read_errors(path), safe_open(path, "numpy") as file:
        return {key: file.get_tensor(key) for key in filter(_is_convolutional, file.keys())}


def build_crop_mapper(
    network: Callable[[Weights, Array], Array], backbone: Backbone, cpu_batch_size: int
) -> Callable[[Iterable[np.ndarray]], Iterator[np.ndarray]]:
    """Compile `network` once for any number of grayscale crops of one size.

    Args:
        network: a function of the weights and one (h, w) crop.
        backbone: the weights. A `UserError` is raised if they do not fit `network`.
        cpu_batch_size: the number of crops per call on a CPU.

    Returns:
        A function that lazily maps an iterable of crops to the outputs of `network`.
    """

    def apply_in_float32(weights: Weights, crop: Array) -> Array:
        with use_matmul_precision("float32"):
            return network(weights, crop)

    try:
        jax.eval_shape(apply_in_float32, backbone.weights, np.zeros((64, 64), np.float32))
    except (LookupError, TypeError, ValueError) as error:
        source = WEIGHT_SOURCES[backbone.name]
        raise UserError(
            f"{source.file_name} does not hold {backbone.name} weights. Replace it with {source.url}."
        ) from error
    enable_compilation_cache()
    program = DeviceMap(apply_in_float32, backbone.weights, cpu_batch_size if backend.is_cpu() else 32)
    return lambda crops: (result for _, result in program(enumerate(crops)))


def convolve_torch_kernel(
    x: Features, kernel: Array, stride: int = 1, padding: tuple[int, int] | None = None
) -> Features:
    """Apply a `kernel` of shape (out, in, h, w). `padding` is per side, and by default preserves the size."""
    row_padding, column_padding = padding or (kernel.shape[2] // 2, kernel.shape[3] // 2)
    kernel = kernel.transpose(2, 3, 1, 0)
    if kernel.shape[:2] == (3, 3) and stride == row_padding == column_padding == 1:
        return convolution.convolve(x, kernel)
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        ((row_padding, row_padding), (column_padding, column_padding)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
