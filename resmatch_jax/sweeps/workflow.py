"""The interface between a sweep and the command that its trials run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Protocol

from msgspec import Meta

from resmatch_jax.artifacts.job_directory import JobLayout

Settings = Mapping[str, Any]
Text = Annotated[str, Meta(min_length=1)]


class Workflow(Protocol):
    """A command that can be swept.

    Its `arguments` are keywords of the command's public function, including `config`, the name of a preset. Its
    `settings` are fields of its config, by dotted name.

    Attributes:
        name: The command's name, which is also the section of the sweep file that holds the fixed settings.
        defaults: The default config.
        presets: The directory of its presets.
        layout: The files of a trial's directory.
        argument_types: The type of each argument.
        evaluation_types: The type of each key of the `evaluate` section.
        required_evaluation_keys: The keys without which that section is invalid.
        validation_score: The name of the score that ranks trials without an `evaluate` section, and +1 if a higher
            value is better or -1 if a lower one is.
        validation_settings: Prefixes of the settings that change the data behind that score.
    """

    name: str
    defaults: Any
    presets: Path
    layout: JobLayout
    argument_types: Settings
    evaluation_types: Settings
    required_evaluation_keys: tuple[str, ...]
    validation_score: tuple[str, int]
    validation_settings: tuple[str, ...]

    def resolve_config(self, arguments: Settings, settings: Settings) -> Any:
        """Validate a trial without reading its images, and return its complete config."""

    def list_data_paths(self, arguments: Settings) -> list[Path]:
        """Return the files and directories that `arguments`, or the `evaluate` section, refer to."""

    def run_job(self, directory: Path, arguments: Settings, settings: Settings) -> None:
        """Run or resume the command in `directory`."""

    def compute_scores(self, directory: Path, arguments: Settings, evaluation: Settings) -> dict[str, Any]:
        """Return the scores of the finished job in `directory`. With an `evaluate` section they include "psnr"."""
