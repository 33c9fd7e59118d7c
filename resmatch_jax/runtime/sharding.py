"""Data-parallel sharding over one mesh of all devices."""

import functools

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree


def round_up_batch_size(size: int) -> int:
    """Round `size` up to a multiple of the global device count."""
    return -(-size // jax.device_count()) * jax.device_count()


def get_local_batch_indices(size: int) -> range:
    """Return the indices of the examples that this host supplies to a global batch of `size`, rounded up."""
    shard_size = round_up_batch_size(size) // jax.process_count()
    return range(jax.process_index() * shard_size, (jax.process_index() + 1) * shard_size)


@functools.cache
def get_sharding(*axes: str | None) -> NamedSharding:
    """Return a sharding over all devices that splits the array axis named "batch" in `axes`, or else replicates."""
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec(*axes))


def replicate_on_devices(tree: PyTree) -> PyTree:
    """Return a replicated copy of `tree`, whose buffers may be donated."""
    return _put_on_devices(jax.tree.map(np.array, tree), get_sharding())


def shard_batch(local_batch: PyTree) -> PyTree:
    """Assemble the hosts' examples into global arrays that are sharded along axis 0."""
    return _put_on_devices(local_batch, get_sharding("batch"))


def _put_on_devices(tree: PyTree, sharding: NamedSharding) -> PyTree:
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)
