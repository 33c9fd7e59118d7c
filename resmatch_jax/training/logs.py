"""A run's progress bar, `log.jsonl` and TensorBoard events."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tqdm.auto import tqdm

from resmatch_jax.storage.atomic import wrap_write_errors, write_bytes
from resmatch_jax.storage.paths import PathLike, as_path


def read_log(run: PathLike) -> list[dict[str, Any]]:
    """Return the records of a run's `log.jsonl`, each with `step` and `seconds`. Invalid lines are skipped."""
    path, records = as_path(run) / "log.jsonl", []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return records


class RunLog:
    """The logs of a run. Use it on the main process only. Records are buffered until `flush`.

    Args:
        run: The run directory.
        first_step: The step at which training starts or resumes. Records of later steps are discarded.
        label: The title of the progress bar.
    """

    def __init__(self, run: PathLike, first_step: int, label: str) -> None:
        self._path, self._events_directory = as_path(run) / "log.jsonl", as_path(run) / "tensorboard"
        self._lines = [json.dumps(record) for record in read_log(run) if record["step"] <= first_step]
        self._events = [Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))]
        with wrap_write_errors(self._events_directory):
            self._events_directory.mkdir(parents=True, exist_ok=True)
            # SummaryWriter would block training indefinitely if its thread failed on a full disk.
            self._events_writer = EventsWriter(str(self._events_directory / "events"), f".{first_step}")
        bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = tqdm(total=1.0, desc=label, bar_format=bar_format, disable=None)

    def add_record(self, step: int, seconds: float, values: Mapping[str, float | np.ndarray]) -> None:
        """Log scalars to both logs, and (H, W) arrays in [0, 1] to TensorBoard as images."""
        scalars = {name: float(value) for name, value in values.items() if np.ndim(value) == 0}
        finite = {name: value if math.isfinite(value) else None for name, value in scalars.items()}
        self._lines.append(json.dumps({"step": step, "seconds": round(seconds, 2), **finite}))
        for name, value in values.items():
            if name in scalars:
                entry = summary.scalar(name, scalars[name])
            else:
                entry = summary.image(name, np.clip(np.nan_to_num(value), 0, 1), dataformats="HW")
            self._events.append(Event(wall_time=time.time(), step=step, summary=entry))

    def update_progress_bar(self, progress: float, step: int, loss: float) -> None:
        """Show the fraction of the budget that is spent, the step and the loss."""
        self._bar.set_postfix(step=step, loss=f"{loss:.4g}", refresh=False)
        self._bar.update(progress - self._bar.n)

    def flush(self) -> None:
        """Write the buffered records. `log.jsonl` is replaced atomically, because a bucket cannot append."""
        write_bytes(self._path, "".join(f"{line}\n" for line in self._lines).encode())
        with wrap_write_errors(self._events_directory):
            for event in self._events:
                self._events_writer.write_event(event)
            self._events_writer.flush()
        self._events.clear()

    def close(self) -> None:
        """Close the progress bar and the event file, without flushing."""
        self._bar.close()
        with suppress(OSError):  # `flush` has already raised this error
            self._events_writer.close()
