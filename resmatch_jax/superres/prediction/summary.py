"""The outcome of a batch prediction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from resmatch_jax.errors import UserError, format_list

_MAX_LISTED_SOURCES = 20


class Failure(NamedTuple):
    """A rejected input: its description and the error message."""

    source: str
    message: str


@dataclass
class PredictionSummary:
    """What `predict` did.

    Attributes:
        written: the results that it wrote.
        skipped: the results that already existed, from the same model, input and options.
        failures: one error message per rejected input.
        previews: the preview images that it wrote.
        removed: the stale results that it removed.
    """

    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    previews: list[Path] = field(default_factory=list)
    removed: list[Path] = field(default_factory=list)


class BatchPredictionError(UserError):
    """Some inputs were rejected. The others have their results.

    Attributes:
        outcome: the summary of the whole batch.
        brief_message: the message, with only the names of the first `logged_count` failures, which have been logged.
    """

    def __init__(self, outcome: PredictionSummary, failures: Sequence[Failure], logged_count: int) -> None:
        is_only_input = len(failures) == 1 and not outcome.written and not outcome.skipped
        heading = [] if is_only_input else [f"{len(failures)} of the inputs failed, and any others are complete:"]
        super().__init__("\n  ".join(heading + summarize_failures(failures)))
        logged = [f"As reported above: {_list_sources(failures[:logged_count])}."] if logged_count else []
        self.brief_message = "\n  ".join(heading + logged + summarize_failures(failures[logged_count:]))
        self.outcome = outcome


def summarize_failures(failures: Sequence[Failure]) -> list[str]:
    """Return one line per cause: the first message with that cause, and the other inputs that have it."""
    groups: dict[str, list[Failure]] = {}
    for failure in failures:
        remedy = failure.message.rpartition(". ")[2]  # the last sentence identifies the cause
        groups.setdefault(re.sub(r"\d+", "#", remedy), []).append(failure)
    return [
        first.message + (f" Likewise {len(others)} more: {_list_sources(others)}." if others else "")
        for first, *others in groups.values()
    ]


def _list_sources(failures: Sequence[Failure]) -> str:
    return format_list([Path(failure.source).name for failure in failures], _MAX_LISTED_SOURCES)
