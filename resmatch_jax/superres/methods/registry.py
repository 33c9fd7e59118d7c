"""The methods that `network.name` selects, and the hooks that add to them."""

import dataclasses
import difflib
import functools
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import flax.linen as nn
from jax.typing import DTypeLike

from resmatch_jax.errors import UserError
from resmatch_jax.networks.equivariant_encoder import EquivariantEncoder
from resmatch_jax.networks.fast_v2 import FastNetworkV2
from resmatch_jax.networks.paper import PaperUNet
from resmatch_jax.networks.residual_sampler import ResidualSampler
from resmatch_jax.runtime.precision import resolve_compute_dtype
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.metadata import ModelMetadata
from resmatch_jax.superres.methods.base import Method
from resmatch_jax.superres.methods.esrgan import DenseGenerator, EsrganMethod
from resmatch_jax.superres.methods.fast import FastMethod
from resmatch_jax.superres.methods.fast_v2 import FastMethodV2
from resmatch_jax.superres.methods.hvae import HvaeMethod, LadderVae
from resmatch_jax.superres.methods.indi import IndiMethod
from resmatch_jax.superres.methods.paper import PaperMethod
from resmatch_jax.superres.methods.regression import CareUNet, Rcan, RegressionMethod
from resmatch_jax.superres.methods.richardson_lucy import RichardsonLucyMethod
from resmatch_jax.superres.methods.sifm import SifmMethod

ENTRY_POINT_GROUP = "resmatch_jax.plugins"

MethodFactory = Callable[[ModelMetadata, DTypeLike], Method]


class MethodEntry(NamedTuple):
    """How to build and fine-tune one method."""

    build: MethodFactory
    preset: str  # the settings that `train --init` starts from
    network_class: type[nn.Module] | None = None  # whose `widths` and `blocks` are the default sizes


def _get_sizes(config: NetworkConfig, network_class: type[nn.Module] | None) -> dict[str, Any]:
    """Return those of `widths` and `blocks` that the network has: the config's, or else its defaults."""
    names = [name for name in ("widths", "blocks") if hasattr(network_class, name)]
    return {name: getattr(config, name) or getattr(network_class, name) for name in names}


def _build_fast_method(model: ModelMetadata, dtype: DTypeLike) -> Method:
    config, sizes = model.network, _get_sizes(model.network, EquivariantEncoder)
    if config.revision < 3:
        network = FastNetworkV2(
            model.scale, **sizes, flow_width=config.flow_width, guided=config.revision == 2, dtype=dtype
        )
        return FastMethodV2(network, config.sampling_steps)
    encoder = EquivariantEncoder(model.scale, **sizes, absolute_intensity=model.units is not None, dtype=dtype)
    return FastMethod(encoder, ResidualSampler(model.scale, config.flow_width, dtype), std_floor=model.std_floor)


def _make_tiled_entry(method_class: Any, network_class: Any, preset: str) -> MethodEntry:
    def build_tiled_method(model: ModelMetadata, dtype: DTypeLike) -> Method:
        network = network_class and network_class(dtype=dtype, **_get_sizes(model.network, network_class))
        return method_class(network, model.scale, model.network.sampling_steps)

    return MethodEntry(build_tiled_method, preset, network_class)


_BUILT_IN_ENTRIES = {
    "fast": MethodEntry(_build_fast_method, "fast", EquivariantEncoder),
    "paper": _make_tiled_entry(PaperMethod, PaperUNet, "paper"),
    "sifm": _make_tiled_entry(SifmMethod, PaperUNet, "sifm"),
    "indi": _make_tiled_entry(IndiMethod, PaperUNet, "indi"),
    "unet": _make_tiled_entry(RegressionMethod, CareUNet, "unet"),
    "rcan": _make_tiled_entry(RegressionMethod, Rcan, "rcan"),
    "esrgan": _make_tiled_entry(EsrganMethod, DenseGenerator, "esrgan"),
    "hvae": _make_tiled_entry(HvaeMethod, LadderVae, "hvae"),
    "richardson-lucy": _make_tiled_entry(RichardsonLucyMethod, None, "richardson-lucy"),
}
_entries = dict(_BUILT_IN_ENTRIES)


def register_method(name: str, build: MethodFactory, preset: str = "fast") -> None:
    """Make a method, with its own loss and sampler, available as `network.name`.

    Args:
        name: The value of `network.name`. Registering a name again replaces its method.
        build: Maps a model's `ModelMetadata` and the arithmetic's dtype to a `Method`.
        preset: The preset whose settings `train --init` starts from.
    """
    if name in _BUILT_IN_ENTRIES:
        raise UserError(f"Cannot register '{name}': it is the name of a built-in network. Choose another name.")
    _entries[name] = MethodEntry(build, preset)


def register_network(name: str, module: nn.Module) -> None:
    """Make a velocity network available as `network.name`, with the paper's loss, sampler and tiling.

    Args:
        name: The value of `network.name`. Registering a name again replaces its network.
        module: A Linen module instance, called as `module(t, x_t, observed)` on standardized arrays of shapes (N,),
            (N, H, W) and (N, H, W). It returns the velocity, of shape (N, H, W).
    """
    if not isinstance(module, nn.Module):
        raise UserError(f"register_network('{name}') requires an instance of flax.linen.Module, got {module!r}.")
    register_method(name, lambda model, _: PaperMethod(module, model.scale, model.network.sampling_steps), "paper")


@functools.cache
def _load_plugins() -> None:
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()()


def get_method_entry(name: str) -> MethodEntry:
    """Return the entry of `name`, which may come from an installed plug-in."""
    if name not in _entries:
        _load_plugins()
    if name not in _entries:
        suggestion = "".join(f" Did you mean '{match}'?" for match in difflib.get_close_matches(name, _entries, n=1))
        raise UserError(
            f"network.name '{name}' is not registered.{suggestion} Use one of {', '.join(_entries)}, install the "
            "package that provides it, or call resmatch_jax.register_network first."
        )
    return _entries[name]


def fill_default_sizes(config: NetworkConfig) -> NetworkConfig:
    """Return `config` with the network's default sizes written out, so that a stored model does not depend on them."""
    if (entry := get_method_entry(config.name)) is not _BUILT_IN_ENTRIES.get(config.name):
        return config  # a registered method reads the sizes itself
    sizes = _get_sizes(config, entry.network_class)
    return dataclasses.replace(config, widths=sizes.get("widths"), blocks=sizes.get("blocks"))


def build_method(model: ModelMetadata, precision: str = "auto") -> Method:
    """Build the method of a model, with the arithmetic that `precision` selects."""
    return get_method_entry(model.network.name).build(model, resolve_compute_dtype(precision))
