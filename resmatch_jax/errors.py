"""The exceptions that the command line reports without a traceback."""

from collections.abc import Sequence


class UserError(ValueError):
    """An error that the user can correct. The message names the file, the cause and the remedy."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the job after it had saved its state. `exit_status` is 128 plus the signal number."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def format_list(items: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` for an error message, followed by the number of omitted items."""
    return ", ".join(items[:max_count]) + (f" and {len(items) - max_count} more" if len(items) > max_count else "")
