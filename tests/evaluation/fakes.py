"""Synthetic planes, and the reference LPIPS implementation with random weights."""

import warnings

import numpy as np
import pytest
from scipy import ndimage


def create_plane_pair(seed, shape, noise_std=150.0):
    """Return a truth, and a noisy prediction with a different gain and offset."""
    rng = np.random.default_rng(seed)
    truth = 100 + 8000 * np.maximum(ndimage.gaussian_filter(rng.normal(size=shape), 2, axes=(-2, -1)), 0)
    prediction = 30 + 0.6 * ndimage.gaussian_filter(truth + noise_std * rng.normal(size=shape), 1, axes=(-2, -1))
    return truth.astype(np.float32), prediction.astype(np.float32)


def get_state_arrays(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def build_lpips_oracle(net):
    """Return the `lpips` package's distance function, and its random backbone weights under torchvision's names."""
    torch, lpips = pytest.importorskip("torch"), pytest.importorskip("lpips")
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # deprecated torchvision arguments
        oracle = lpips.LPIPS(net=net, pnet_rand=True, pretrained=False, verbose=False)
    heads = f"{lpips.__path__[0]}/weights/v0.1/{net}.pth"  # in a format that torch no longer opens by default
    oracle.load_state_dict(torch.load(heads, "cpu", weights_only=False), strict=False)

    def compute_distances(first, second):
        with torch.no_grad():
            return (
                oracle(*(torch.tensor(2 * x - 1)[:, None].repeat(1, 3, 1, 1) for x in (first, second))).ravel().numpy()
            )

    return compute_distances, {
        f"features.{name.partition('.')[2]}": value for name, value in get_state_arrays(oracle.net).items()
    }
