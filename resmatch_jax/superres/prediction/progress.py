"""Progress of a prediction: a bar on a terminal, and periodic log lines elsewhere."""

import logging
import math
import time
from types import TracebackType
from typing import Self

from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15.0
_BAR_FORMAT = "restoring: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class ProgressReporter:
    """A context that reports progress towards `total_pixels` input pixels."""

    def __init__(self, total_pixels: int) -> None:
        self._bar = tqdm(total=total_pixels, bar_format=_BAR_FORMAT, delay=2, disable=None)
        self._uses_log = bool(self._bar.disable)
        self._total_pixels, self._completed_pixels = total_pixels, 0.0
        self._start_time, self._log_time = time.monotonic(), -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._bar.close()

    def add_completed(self, pixel_count: float) -> None:
        """Count `pixel_count` more input pixels as restored."""
        self._completed_pixels += pixel_count
        self._bar.update(pixel_count)
        now, fraction = time.monotonic(), self._completed_pixels / self._total_pixels
        if self._uses_log and (now - self._log_time >= LOG_INTERVAL_SECONDS or fraction >= 1):
            self._log_time, elapsed = now, now - self._start_time
            message = f"Restoring: {math.floor(100 * fraction)}% after {tqdm.format_interval(elapsed)}"
            if elapsed >= LOG_INTERVAL_SECONDS and fraction < 1:
                message += f", about {tqdm.format_interval(elapsed * (1 / fraction - 1))} remaining"
            logger.info(message)

    def remove_skipped(self, pixel_count: int) -> None:
        """Remove the `pixel_count` input pixels of a skipped or rejected image from the total."""
        self._total_pixels -= pixel_count
        self._bar.total = self._total_pixels
