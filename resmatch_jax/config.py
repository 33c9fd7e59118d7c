"""Frozen config dataclasses from YAML files, presets and overrides. This module does not import JAX.

YAML scalars are read as text, and are parsed once the type of their setting is known. YAML's own rules would read
`1:30` as 90, `0100` as 64, `no` as a Boolean even in a path, and `1e-3` as text.
"""

import dataclasses
import difflib
import functools
import itertools
import math
import operator
import re
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import yaml

from resmatch_jax.errors import UserError
from resmatch_jax.storage.paths import as_path

# The presets are inside the package in a wheel, and beside it in a checkout.
_PACKAGE = Path(__file__).parent
PRESETS_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class _SettingsLoader(yaml.SafeLoader):
    """Reads every scalar except null as text, and rejects duplicate keys and decimal commas in lists."""

    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{name}": yaml.SafeLoader.construct_yaml_str
        for name in ("bool", "int", "float", "timestamp", "value")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, value) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            if isinstance(value, yaml.SequenceNode) and any(map(_has_decimal_comma, [value, *value.value])):
                problem = f"a comma in '{key.value}' is ambiguous. Write numbers as 0.5 or 1000, and lists as [1, 2]"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _has_decimal_comma(node: yaml.Node) -> bool:
    """Detect `[1,5, 2,5]` and `[0,01]`. `[48,64]` is a list of two numbers."""
    pairs = list(itertools.pairwise(node.value)) if isinstance(node, yaml.SequenceNode) else []
    unspaced = [(left, right) for left, right in pairs if right.start_mark.index == left.end_mark.index + 1]
    pattern = r"-?\d+,0\d" if len(unspaced) == len(pairs) else r"-?\d+,\d"
    return any(re.match(pattern, f"{left.value},{right.value}") for left, right in unspaced)


def parse_yaml(content: bytes | str, source: str) -> Any:
    """Parse YAML into dictionaries, lists, strings and None.

    Args:
        content: Text, or bytes in UTF-8 or UTF-16.
        source: The file or option that error messages name.

    Returns:
        The document. Scalars remain strings, so that the type of each setting determines how they are converted.
    """
    try:
        return yaml.load(content, _SettingsLoader)
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{source}: invalid character at position {error.position} ({error.reason}). Save it as UTF-8 plain text."
        ) from error
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark is not None and mark.buffer is not None
        line = mark.buffer.splitlines()[mark.line].strip("\0\ufeff")
        remedy = "Correct that line, or the one before it."
        if "\t" in line:
            remedy = "Replace the tabs with spaces."
        elif "\xa0" in mark.buffer:
            remedy = "Replace the non-breaking spaces with ordinary spaces."
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise UserError(f"{source}: invalid YAML in line {mark.line + 1}, {line!r}: {cause}. {remedy}") from error


def read_yaml(path: str | PathLike[str]) -> dict[str, Any]:
    """Read a YAML or JSON file of settings with `parse_yaml`. An empty file gives an empty dictionary."""
    try:
        settings = parse_yaml(as_path(path).read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from error
    if not isinstance(settings, dict | None):
        raise UserError(f"{path}: contains no settings. Write them as 'name: value' lines.")
    return settings or {}


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield ("section.name", value) for every leaf of nested `settings`."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def flatten_config(config: Any) -> dict[str, Any]:
    """Return the values of a config dataclass by dotted name."""
    return dict(flatten_settings(dataclasses.asdict(config)))


def resolve_field_path(config: Any, name: str, source: str) -> str:
    """Return the dotted name of a setting.

    Args:
        config: An instance of the config dataclass.
        name: The setting's name, with hyphens or underscores. Its section may be omitted if the name is unique.
        source: The file or command that error messages name.
    """
    field_paths = list(flatten_config(config))
    name = name.replace("-", "_")
    matches = [name] if name in field_paths else [path for path in field_paths if path.endswith(f".{name}")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UserError(f"{source}: '{name}' is ambiguous. Write {' or '.join(matches)}.")
    if any(path.startswith(f"{name}.") for path in field_paths):
        raise UserError(f"{source}: '{name}' is a section. Write its settings as indented 'name: value' lines.")
    paths_by_leaf = {path.rpartition(".")[2]: path for path in field_paths}
    similar = difflib.get_close_matches(name.rpartition(".")[2].lower(), paths_by_leaf, n=1)
    remedy = f"Did you mean '{paths_by_leaf[similar[0]]}'?" if similar else f"Use one of: {', '.join(field_paths)}."
    raise UserError(f"{source}: unknown setting '{name}'. {remedy}")


def _collect_types(annotation: Any) -> set[Any]:
    """Return the types in `annotation` at any depth, such as {tuple, int} for `tuple[int, ...]`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return set(map(type, arguments))
    return {origin or annotation}.union(
        *map(_collect_types, arguments[:1] if origin is typing.Annotated else arguments)
    )


def _parse_text(value: Any, types: set[Any]) -> Any:
    """Convert the strings in `value` to one of `types`, or raise ValueError."""
    if isinstance(value, list | tuple):
        return [_parse_text(item, types) for item in value]
    if not isinstance(value, str) or str in types:
        return value
    if value.lower() in ("none", "null"):
        return None
    if bool in types and value.lower() in _BOOLEANS:
        return _BOOLEANS[value.lower()]
    with suppress(ValueError):
        number = float(value)
        if float in types and math.isfinite(number):
            return number
        # In many locales 40.000 is forty thousand.
        if int in types and number.is_integer() and not re.fullmatch(r"\d+\.000", value):
            return int(number)
    if bool in types:
        raise ValueError("Write true or false")
    example = "a number such as 0.5 or 1e-3" if float in types else "an integer such as 1000"
    raise ValueError(f"Write {example}, without units" + (", or a list such as [1, 2]" if tuple in types else ""))


def _requires_list(annotation: Any) -> bool:
    info = msgspec.inspect.type_info(annotation)
    options = info.types if isinstance(info, msgspec.inspect.UnionType) else [info]
    return set(map(type, options)) - {msgspec.inspect.NoneType} in (
        {msgspec.inspect.TupleType},
        {msgspec.inspect.VarTupleType},
    )


def parse_setting(value: Any, annotation: Any, name: str, source: str) -> Any:
    """Convert and validate the value of one setting.

    Args:
        value: A Python value, a NumPy value or text. A scalar is accepted for a list of one item.
        annotation: The setting's type, with `msgspec.Meta` constraints.
        name: The setting that error messages name.
        source: The file or command that error messages name.

    Returns:
        An instance of `annotation`.
    """
    types = _collect_types(annotation)
    try:
        parsed = _parse_text(value.tolist() if hasattr(value, "tolist") else value, types)
        if isinstance(parsed, int | float | str) and _requires_list(annotation):
            parsed = [parsed]
        return msgspec.convert(parsed, annotation, strict=False)
    except ValueError as error:
        choices = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()
        remedy = f"Use one of: {', '.join(map(str, choices))}" if choices else error
        raise UserError(f"{source}: invalid value {value!r} for '{name}'. {remedy}.") from error


def parse_settings(config: Any, settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Apply `resolve_field_path` and `parse_setting` to nested or dotted `settings` of the dataclass `config`."""
    parsed: dict[str, Any] = {}
    for name, value in flatten_settings(settings):
        if value is None and dataclasses.is_dataclass(getattr(config, name, None)):
            continue  # a section whose lines are all commented out
        if (path := resolve_field_path(config, name, source)) in parsed:
            raise UserError(f"{source}: '{path}' is given twice. Remove one.")
        *sections, leaf = path.split(".")
        annotations = typing.get_type_hints(type(functools.reduce(getattr, sections, config)), include_extras=True)
        parsed[path] = parse_setting(value, annotations[leaf], path, source)
    return parsed


def apply_overrides[Config](config: Config, settings: Mapping[str, Any], source: str = "overrides") -> Config:
    """Return a validated copy of a config dataclass with some settings replaced.

    Args:
        config: The base values.
        settings: Nested or dotted names, with values as `parse_setting` accepts them.
        source: The file or command that error messages name.
    """
    values = dataclasses.asdict(config)  # type: ignore[call-overload]
    parsed = parse_settings(config, settings, source)
    for path, value in parsed.items():
        *sections, leaf = path.split(".")
        section = functools.reduce(operator.getitem, sections, values)
        section[leaf] = value
        # A budget in minutes replaces an inherited budget in steps.
        if leaf == "minutes" and "steps" in section and ".".join([*sections, "steps"]) not in parsed:
            section["steps"] = None
    try:
        return msgspec.convert(values, type(config), strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{source}: invalid settings: {str(error).replace('$.', '')}.") from error


def list_presets(presets: Path = PRESETS_DIRECTORY) -> list[str]:
    """Return the sorted names of the presets in a directory."""
    return sorted(path.stem for path in presets.glob("*.yaml"))


def read_config_file(
    name_or_file: str | PathLike[str], presets: Path = PRESETS_DIRECTORY
) -> tuple[str | None, dict[str, Any]]:
    """Read a preset or a config file.

    Returns:
        The preset that its `preset:` line names, if any, and its other settings, unparsed.
    """
    names = list_presets(presets)
    path = presets / f"{name_or_file}.yaml" if name_or_file in names else name_or_file
    if not as_path(path).exists():
        raise UserError(f"{path}: is neither a file nor a preset. The presets are: {', '.join(names)}.")
    settings = read_yaml(path)
    if (base := settings.pop("preset", None)) not in [None, *names]:
        raise UserError(f"{path}: there is no preset '{base}'. The presets are: {', '.join(names)}.")
    return base, settings


def load_config[Config](
    defaults: Config, name_or_file: str | PathLike[str], presets: Path = PRESETS_DIRECTORY
) -> Config:
    """Apply a preset or a config file to `defaults`.

    Args:
        defaults: An instance of the config dataclass.
        name_or_file: The name of a preset, or a YAML file, which may extend a preset with `preset: NAME`.
        presets: The directory of the presets.

    Returns:
        A validated copy of `defaults`.
    """
    base, settings = read_config_file(name_or_file, presets)
    if base is not None:
        defaults = load_config(defaults, base, presets)
    return apply_overrides(defaults, settings, str(name_or_file))
