"""Parsing of a sweep file into trials. The settings of every trial are validated before any trial runs."""

import dataclasses
import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from resmatch_jax.config import (
    apply_overrides,
    flatten_config,
    list_presets,
    parse_setting,
    parse_settings,
    read_config_file,
    read_yaml,
    resolve_field_path,
)
from resmatch_jax.errors import UserError
from resmatch_jax.reporting.table import format_value
from resmatch_jax.storage.paths import PathLike
from resmatch_jax.sweeps.digests import hash_json
from resmatch_jax.sweeps.isotropic_workflow import IsotropicWorkflow
from resmatch_jax.sweeps.search_space import expand_search_space
from resmatch_jax.sweeps.slurm import SlurmConfig
from resmatch_jax.sweeps.train_workflow import TrainWorkflow
from resmatch_jax.sweeps.workflow import Settings, Workflow

_WORKFLOWS: dict[str, Workflow] = {workflow.name: workflow for workflow in (TrainWorkflow(), IsotropicWorkflow())}
_SECTIONS = (*_WORKFLOWS, "grid", "random", "draws", "seed", "evaluate", "slurm")
# An override of a key also removes these keys.
_MUTUALLY_EXCLUSIVE_KEYS = {
    "training.steps": ["training.minutes"],
    "training.minutes": ["training.steps"],
    "data": ["input", "target"],
    "target": ["data"],
}


@dataclass(frozen=True)
class Trial:
    """One job of a sweep.

    Attributes:
        index: The position in the sweep, from 0.
        arguments: The specified arguments of the command. `config` is a preset's name and never a file.
        settings: The specified config fields, including those of a config file, by dotted name.
        swept_settings: The values that the sweep varies.
        config: The complete config, with this release's defaults.
    """

    index: int
    arguments: dict[str, Any]
    settings: dict[str, Any]
    swept_settings: dict[str, Any]
    config: Any


@dataclass(frozen=True)
class Plan:
    """A parsed sweep file.

    Attributes:
        workflow: The command that the trials run.
        trials: The distinct trials.
        evaluation: The `evaluate` section, which may be empty.
        slurm: The resources of each trial on Slurm.
    """

    workflow: Workflow
    trials: list[Trial]
    evaluation: dict[str, Any]
    slurm: SlurmConfig


def read_plan(file: PathLike | Settings, overrides: Settings | None = None) -> Plan:
    """Parse and validate a sweep.

    Args:
        file: A YAML file, or its content.
        overrides: Values that replace those in the `train` or `isotropic` section.

    Returns:
        The plan, with the validated settings of every trial.
    """
    source, content = ("sweep", file) if isinstance(file, Mapping) else (str(file), read_yaml(file))
    _validate_keys(content, _SECTIONS, source, "Fixed settings go under 'train:' or 'isotropic:'.")
    workflow, *others = [workflow for name, workflow in _WORKFLOWS.items() if name in content] or [_WORKFLOWS["train"]]
    if others:
        raise UserError(f"{source}: has both 'train:' and 'isotropic:'. Remove one.")
    fixed, grid, distributions = (
        _resolve_names(workflow, _get_section(content, name, source), f"{source}: {name}")
        for name in (workflow.name, "grid", "random")
    )
    fixed = _merge_settings(fixed, _resolve_names(workflow, overrides or {}, "sweep"))
    for name in [*grid, *distributions]:
        if sum(name in section for section in (fixed, grid, distributions)) > 1:
            raise UserError(f"{source}: '{name}' is swept, and is also set elsewhere. Remove one.")

    trials: dict[str, Trial] = {}
    for point in expand_search_space(grid, distributions, content.get("draws"), content.get("seed"), source):
        trial = _create_trial(workflow, len(trials), fixed, point, source)
        trials.setdefault(hash_json([trial.config, trial.arguments | {"config": None}]), trial)
    evaluation = _parse_evaluation(workflow, _get_section(content, "evaluate", source), f"{source}: evaluate")
    slurm = apply_overrides(SlurmConfig(), _get_section(content, "slurm", source), f"{source}: slurm")
    return Plan(workflow, list(trials.values()), evaluation, slurm)


def _validate_keys(section: Settings, valid_keys: Collection[str], source: str, hint: str = "") -> None:
    for key in section:
        if key not in valid_keys:
            similar = difflib.get_close_matches(str(key).lower(), valid_keys, n=1)
            remedy = f"Did you mean '{similar[0]}'?" if similar else f"Use one of: {', '.join(valid_keys)}. {hint}"
            raise UserError(f"{source}: unknown key '{key}'. {remedy.strip()}")


def _get_section(content: Settings, name: str, source: str) -> Settings:
    if not isinstance(section := content.get(name) or {}, Mapping):
        raise UserError(f"{source}: '{name}' is a section. Write its settings as indented 'name: value' lines.")
    return section


def _resolve_names(workflow: Workflow, section: Settings, source: str) -> dict[str, Any]:
    """Key values by argument name or dotted name. Only config sections are flattened, not distributions."""
    resolved: dict[str, Any] = {}
    for key, entry in section.items():
        is_section = dataclasses.is_dataclass(getattr(workflow.defaults, str(key), None))
        is_nested = is_section and isinstance(entry, Mapping | None)
        items = {f"{key}.{leaf}": value for leaf, value in (entry or {}).items()} if is_nested else {str(key): entry}
        for name, value in items.items():
            if (name := _resolve_name(workflow, name.replace("-", "_"), source)) in resolved:
                raise UserError(f"{source}: '{name}' is given twice. Remove one.")
            resolved[name] = value
    return resolved


def _resolve_name(workflow: Workflow, name: str, source: str) -> str:
    try:
        return name if name in workflow.argument_types else resolve_field_path(workflow.defaults, name, source)
    except UserError:
        if similar := difflib.get_close_matches(name, workflow.argument_types, n=1, cutoff=0.75):
            raise UserError(f"{source}: unknown setting '{name}'. Did you mean '{similar[0]}'?") from None
        raise


def _merge_settings(base: Settings, overrides: Settings) -> dict[str, Any]:
    specified = [name for name, value in overrides.items() if value is not None]
    excluded = {other for name in specified for other in _MUTUALLY_EXCLUSIVE_KEYS.get(name, ())}
    return {name: value for name, value in base.items() if name not in excluded} | dict(overrides)


def drop_unused_minutes(settings: Settings) -> dict[str, Any]:
    """Remove `training.minutes` if `training.steps` is the budget, because `train` rejects both as overrides."""
    return _merge_settings(settings, {name: value for name, value in settings.items() if name == "training.steps"})


def _create_trial(workflow: Workflow, index: int, fixed: Settings, point: Settings, source: str) -> Trial:
    values = {**fixed, **point}
    arguments = {
        name: _parse_argument(values.pop(name), annotation, name, source)
        for name, annotation in workflow.argument_types.items()
        if name in values
    }
    settings, swept_arguments = parse_settings(workflow.defaults, values, source), dict(arguments)
    try:
        # The content of a config file identifies the trial, so that editing the file creates new trials.
        if (file := arguments.get("config")) and file not in list_presets(workflow.presets):
            arguments["config"], file_settings = read_config_file(file, workflow.presets)
            file_settings = drop_unused_minutes(parse_settings(workflow.defaults, file_settings, file))
            settings = _merge_settings(file_settings, settings)
        config = workflow.resolve_config(arguments, settings)
    except UserError as error:
        swept = ", ".join(f"{name} {format_value(value)}" for name, value in point.items())
        raise UserError(f"{source}: trial {index} ({swept}): {str(error).removeprefix('train: ')}") from error
    resolved = flatten_config(config) | swept_arguments
    return Trial(index, arguments, settings, {name: resolved[name] for name in point}, config)


def _normalize_paths(value: Any) -> Any:
    """Convert paths to strings without a trailing slash, and a list of one item to that item."""
    if isinstance(value, list | tuple):
        return _normalize_paths(value[0]) if len(value) == 1 else list(map(_normalize_paths, value))
    return (os.fspath(value).rstrip("/") or os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def _parse_argument(value: Any, annotation: Any, name: str, source: str) -> Any:
    return None if value is None else parse_setting(_normalize_paths(value), annotation, name, source)


def _parse_evaluation(workflow: Workflow, section: Settings, source: str) -> dict[str, Any]:
    _validate_keys(section, workflow.evaluation_types, source)
    if section and (missing := [key for key in workflow.required_evaluation_keys if not section.get(key)]):
        raise UserError(f"{source}: '{missing[0]}' is missing. Set it to the held-out images.")
    return {
        name: _parse_argument(value, workflow.evaluation_types[name], name, source)
        for name, value in section.items()
        if value is not None
    }
