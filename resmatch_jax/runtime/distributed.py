"""Multi-host initialization and collective operations."""

import os
import pickle
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from resmatch_jax.errors import UserError

_MESSAGE_BYTES = 2048
_SYNCHRONIZED_FLAG = "_is_raised_on_all_hosts"  # an attribute of exceptions


def connect_hosts(coordinator: str | None = None, hosts: int | None = None, host: int | None = None) -> None:
    """Initialize multi-host JAX. Call it on every host before any other use of JAX. On a single host it does nothing.

    Without the arguments or their environment variables, the tasks of a multi-node `srun` are connected.
    RESMATCH_DISTRIBUTED=1 enables JAX's detection of other clusters, and RESMATCH_DISTRIBUTED=0 disables connecting.

    Args:
        coordinator: "HOST:PORT" of host 0. Defaults to JAX_COORDINATOR_ADDRESS.
        hosts: The number of hosts. Defaults to JAX_NUM_PROCESSES.
        host: The index of this host, from 0. Defaults to JAX_PROCESS_ID.
    """
    settings = _resolve_cluster_settings(coordinator, hosts, host)
    if settings is None or jax.distributed.is_initialized():
        return
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        jax.distributed.initialize(**settings)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot connect the hosts ({error}). Connect them before any other use of JAX. Outside a cluster that "
            "JAX detects, set JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from error
    signal.signal(signal.SIGTERM, sigterm_handler or signal.SIG_DFL)  # JAX's handler would not stop the process
    all_reduce_max([0])  # the first collective has a short timeout, so run it while the hosts are synchronized


def _resolve_cluster_settings(coordinator: str | None, hosts: int | None, host: int | None) -> dict[str, Any] | None:
    """Return the arguments of `jax.distributed.initialize`. Its detection may query a cloud, so it is opt-in."""
    env, mode = os.environ, os.environ.get("RESMATCH_DISTRIBUTED") or None
    if mode not in (None, "0", "1"):
        raise UserError(f"RESMATCH_DISTRIBUTED is '{mode}'. Set it to 1 or 0.")
    if mode == "0" and coordinator is None:
        return None
    address = coordinator or env.get("JAX_COORDINATOR_ADDRESS", "")
    count = str(env.get("JAX_NUM_PROCESSES", "") if hosts is None else hosts)
    index = str(env.get("JAX_PROCESS_ID", "") if host is None else host)
    node_count = int(env.get("SLURM_STEP_NUM_NODES", 1))
    if count or index or (address and node_count == 1 and not mode):
        name, _, port = address.rpartition(":")
        if not (name and port.isdecimal() and count.isdecimal() and index.isdecimal() and int(index) < int(count)):
            raise UserError(
                f"JAX_COORDINATOR_ADDRESS is '{address}', JAX_NUM_PROCESSES '{count}' and JAX_PROCESS_ID '{index}'. "
                "Set them to HOST:PORT of host 0, the number of hosts and this host's index from 0, or unset all three."
            )
        return {
            "coordinator_address": address,
            "num_processes": int(count),
            "process_id": int(index),
            "cluster_detection_method": "deactivate",
            "coordinator_bind_address": address if name in ("127.0.0.1", "localhost") else None,
        }
    if node_count > 1:
        # JAX assigns one GPU to each Slurm task, which leaves the other GPUs idle if a node has one task.
        visible = env.get("CUDA_VISIBLE_DEVICES") if env.get("SLURM_STEP_NUM_TASKS") == str(node_count) else None
        gpus = list(range(visible.count(",") + 1)) if visible else None
        return {"cluster_detection_method": "slurm", "local_device_ids": gpus}
    return {} if mode else None


def is_main_process() -> bool:
    """Return whether this is host 0, which writes logs and checkpoints."""
    return jax.process_index() == 0


def get_process_index_and_count() -> tuple[int, int]:
    """Return the index of this host and the number of hosts."""
    return jax.process_index(), jax.process_count()


def all_reduce_max(values: Iterable[float]) -> np.ndarray:
    """Return the elementwise maximum of `values` over all hosts, as float32."""
    array = np.array(list(values), np.float32)
    return array if jax.process_count() == 1 else multihost_utils.process_allgather(array).max(axis=0)


def broadcast_from_main(tree: PyTree) -> PyTree:
    """Return the main process's `tree` on every host. The other hosts pass arrays of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def all_gather_strings(text: str) -> list[str]:
    """Return the `text` of every host, in host order. Between hosts it is truncated to 2,048 bytes."""
    if jax.process_count() == 1:
        return [text]
    padded = text.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES, b"\0")
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in rows]


def map_across_hosts[Item, Result](
    process_shard: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
) -> list[Result]:
    """Divide `items` among the hosts, and return all results on every host. An error on any host is raised on all.

    Args:
        process_shard: Maps this host's items to one picklable result each.
        items: The same sequence on every host.
    """
    host_index, host_count = get_process_index_and_count()
    with synchronize_errors():
        shard = process_shard(items[host_index::host_count])
    if host_count == 1:
        return shard
    payload = pickle.dumps(shard)
    size = int(multihost_utils.process_allgather(np.int32(len(payload))).max())
    rows = multihost_utils.process_allgather(np.frombuffer(payload.ljust(size, b"\0"), np.uint8))
    shards = [pickle.loads(row.tobytes()) for row in rows]
    return [shards[index % host_count][index // host_count] for index in range(len(items))]


@contextmanager
def synchronize_errors() -> Iterator[None]:
    """Synchronize the hosts at the end of the block, and raise on all of them if it raised on any.

    Blocks may be nested. Inside a block, a collective operation must directly follow a nested block.
    """
    try:
        yield
    except Exception as error:
        if not hasattr(error, _SYNCHRONIZED_FLAG):
            all_gather_strings(str(error) or type(error).__name__)
            setattr(error, _SYNCHRONIZED_FLAG, True)
        raise
    for host, message in enumerate(all_gather_strings("")):
        if message:
            remote_error = UserError(f"On host {host}: {message}")
            setattr(remote_error, _SYNCHRONIZED_FLAG, True)
            raise remote_error
