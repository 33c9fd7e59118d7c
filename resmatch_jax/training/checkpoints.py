"""Asynchronous orbax checkpoints. They contain NumPy arrays by key, so they load on any number of devices or hosts."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from resmatch_jax.artifacts.job_directory import RUN_LAYOUT
from resmatch_jax.errors import UserError
from resmatch_jax.storage.atomic import wrap_write_errors
from resmatch_jax.storage.paths import PathLike, get_absolute_path
from resmatch_jax.training.step import TrainState


class Checkpoints:
    """The last two checkpoints of a run. Use it on the main process only, and close it afterwards.

    A checkpoint has two items: `state`, the result of `flatten_state`, and `clock`, the elapsed training time.
    An incomplete checkpoint is never restored.

    Args:
        run: The run directory.
    """

    def __init__(self, run: PathLike) -> None:
        # orbax warns about details of its configuration, and logs the errors that it also raises.
        logging.getLogger("absl").setLevel(logging.CRITICAL)
        self._directory = epath.Path(get_absolute_path(run)) / RUN_LAYOUT.state_name
        main_process_only = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(2),
            create=False,
            # The writer thread makes saving asynchronous, and also orders `on_saved` after the commit.
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=main_process_only,
        )
        registry = ocp.handlers.create_default_handler_registry(
            state=ocp.StandardCheckpointHandler(multiprocessing_options=main_process_only),
            clock=ocp.JsonCheckpointHandler(multiprocessing_options=main_process_only),
        )
        with wrap_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
            self._manager = ocp.CheckpointManager(self._directory, options=options, handler_registry=registry)
        self._writer = ThreadPoolExecutor(1)
        self._pending_save: Future[None] | None = None

    def restore(self, initial_state: TrainState) -> tuple[TrainState, float]:
        """Load the latest checkpoint.

        Args:
            initial_state: Provides the structure, the shapes and the frozen parameters of the result.

        Returns:
            The state and the elapsed seconds, or `initial_state` and 0 if there is no checkpoint.
        """
        step = self._manager.latest_step()
        if step is None:
            return initial_state, 0.0
        items = ocp.args.Composite(state=ocp.args.StandardRestore(), clock=ocp.args.JsonRestore())
        try:
            with _silence_closed_event_loop():
                restored = self._manager.restore(step, args=items)
            return _unflatten_state(restored["state"], initial_state), restored["clock"]["seconds"]
        except Exception as error:  # orbax raises a plain Exception for an unreadable array
            remedy = "There is no earlier checkpoint, so specify another --out."
            if len(self._manager.all_steps()) > 1:
                remedy = "Delete that directory to resume from the previous checkpoint."
            raise UserError(
                f"{self._directory / str(step)}: the checkpoint cannot be read ({str(error)[:200]}). {remedy}"
            ) from error

    def save(self, state: TrainState, seconds: float, on_saved: Callable[[], None]) -> None:
        """Wait for the previous save, and start another in the background.

        Args:
            state: Host arrays, which the caller must not modify afterwards.
            seconds: The elapsed training time.
            on_saved: Called on the background thread once the checkpoint is complete.
        """

        def write_and_notify() -> None:
            if int(state.step) != self._manager.latest_step():
                self._write_checkpoint(state, seconds)
            on_saved()

        self.wait_until_saved()
        self._pending_save = self._writer.submit(write_and_notify)

    def wait_until_saved(self) -> None:
        """Block until the pending save has ended, and raise its exception if it failed."""
        if self._pending_save:
            self._pending_save.result()

    def close(self) -> None:
        """Let the pending save end, and release the writer thread."""
        self._writer.shutdown()
        self._manager.close()

    def _write_checkpoint(self, state: TrainState, seconds: float) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(flatten_state(state)), clock=ocp.args.JsonSave({"seconds": seconds})
        )
        try:
            with _silence_closed_event_loop():
                self._manager.save(int(state.step), args=items, force=True)
        except (OSError, ValueError) as error:  # tensorstore reports OS errors as ValueError
            raise UserError(
                f"{self._directory}: step {state.step} could not be saved ({str(error)[:200]}). The previous "
                "checkpoint is intact. If the disk is full, free some space. Then run the same command."
            ) from error


@contextmanager
def _silence_closed_event_loop() -> Iterator[None]:
    """After a failure, pending reads and writes report to an event loop that orbax has closed, with tracebacks."""
    hook = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else hook(event)
    yield
    sys.unraisablehook = hook  # not reached after a failure, because the reports arrive later


def flatten_state(state: TrainState) -> dict[str, np.ndarray]:
    """Return the arrays of `state`, except its frozen parameters, by keys such as "ema.stem.kernel".

    Keys omit tuple indices, so they do not depend on the order of an optax chain. A repeated key gets a suffix.
    """
    arrays: dict[str, np.ndarray] = {}
    counts: Counter[str] = Counter()
    for path, leaf in jax.tree.leaves_with_path(state._replace(frozen_params=None)):
        names = tuple(entry for entry in path if not isinstance(entry, jax.tree_util.SequenceKey))
        key = jax.tree_util.keystr(names, simple=True, separator=".")
        arrays[f"{key}-{counts[key]}" if counts[key] else key] = np.asarray(leaf)
        counts[key] += 1
    return arrays


def _unflatten_state(stored: dict[str, np.ndarray] | list[np.ndarray], template: TrainState) -> TrainState:
    expected = flatten_state(template)
    if isinstance(stored, list):  # formats 1 and 2 stored the leaves by position
        stored = dict(zip(expected, stored, strict=True))
    for key in sorted(expected.keys() | stored.keys()):
        stored_shape, expected_shape = (arrays[key].shape if key in arrays else None for arrays in (stored, expected))
        if stored_shape != expected_shape:
            raise ValueError(f"the shape of {key} is {stored_shape}, expected {expected_shape}")
    structure = jax.tree.structure(template._replace(frozen_params=None))
    state = jax.tree.unflatten(structure, [stored[key] for key in expected])
    return state._replace(frozen_params=template.frozen_params)
