"""The PyTorch reference for speed and parity: the authors' network from `torchcfm`."""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode
from torchcfm.models.unet.unet import UNetModel

from benchmarks.common import measure_min_seconds
from resmatch_jax import Model
from resmatch_jax.superres.config import NetworkConfig
from resmatch_jax.superres.import_weights import convert_state_dict
from resmatch_jax.superres.metadata import ModelMetadata

TILE_SIZE = 128
TILES_PER_IMAGE = 256  # for a 1004² result
EULER_STEPS = 19


def build_torch_network(seed: int = 0) -> UNetModel:
    """Return the authors' network in eval mode, with random weights in all layers, including the zero-initialized."""
    torch.manual_seed(seed)
    network = UNetModel(
        image_size=128,
        in_channels=2,
        model_channels=32,
        out_channels=1,
        num_res_blocks=1,
        attention_resolutions=(8,),
        channel_mult=(1, 1, 2, 3, 4),
    )
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return network.eval()


def build_paper_model(steps: int = EULER_STEPS) -> Model:
    """Return a `paper` model with the weights of `build_torch_network()` and `steps` Euler steps."""
    params = convert_state_dict({name: tensor.numpy() for name, tensor in build_torch_network().state_dict().items()})
    return Model(ModelMetadata(NetworkConfig("paper", sampling_steps=steps), scale=2), params)


def count_flops_per_tile() -> int:
    """Return the FLOPs of one forward pass on a 128² tile."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        build_torch_network()(torch.zeros(1), torch.zeros(1, 2, TILE_SIZE, TILE_SIZE))
    return counter.get_total_flops()


def measure_seconds_per_step(batch: int) -> float:
    """Return the time of one Adam step on `batch` tiles, in the faster of the two memory formats."""

    def measure_memory_format(memory_format: torch.memory_format) -> float:
        network = build_torch_network().train().to(memory_format=memory_format)
        optimizer = torch.optim.Adam(network.parameters(), 1e-4)
        t, x = torch.rand(batch), torch.randn(batch, 2, TILE_SIZE, TILE_SIZE).contiguous(memory_format=memory_format)

        def run_training_step() -> None:
            optimizer.zero_grad()
            (network(t, x) - x[:, :1]).square().mean().backward()
            optimizer.step()

        return measure_min_seconds(run_training_step, repeat_count=2)

    return min(map(measure_memory_format, (torch.channels_last, torch.contiguous_format)))


def measure_seconds_per_tile(tuned: bool, repeats: int) -> float:
    """Return the minimum forward time per 128² tile, over `repeats` calls.

    `tuned` selects `channels_last` at batch size 16. Otherwise the batch size is 256, as in the released code.
    """
    network, batch = build_torch_network(), 16 if tuned else 256
    t, x = torch.rand(batch), torch.randn(batch, 2, TILE_SIZE, TILE_SIZE)
    if tuned:
        network, x = network.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    times = []
    with torch.no_grad():
        network(t[:16], x[:16])
        for _ in range(repeats):
            start = time.perf_counter()
            network(t, x)
            times.append(time.perf_counter() - start)
    return min(times) / batch
