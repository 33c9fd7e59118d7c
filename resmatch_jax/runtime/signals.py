"""Signal handlers that are installed for the duration of a block."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from resmatch_jax.errors import Interrupted

RESUME_HINT = "Run the same command to resume."


@contextmanager
def install_signal_handler(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler(number)` for the signals `numbers`. Outside the main thread this does nothing."""
    handled = numbers if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda number, _: handler(number)) for number in handled}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)


def raise_on_sigterm() -> AbstractContextManager[None]:
    """Raise `Interrupted` on SIGTERM, so that temporary files are removed and locks are released."""

    def raise_interrupted(number: int) -> None:
        raise Interrupted(number, f"Stopped. {RESUME_HINT}")

    return install_signal_handler([signal.SIGTERM], raise_interrupted)
