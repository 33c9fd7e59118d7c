"""The definition of a command, the options that commands share, and the parsing of config overrides."""

import re
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from resmatch_jax.errors import UserError


class Command(NamedTuple):
    """A subcommand of `resmatch`.

    Attributes:
        name: The subcommand's name.
        summary: Its one-line help text.
        add_arguments: Declares its arguments on a parser.
        run: Receives, as keywords, only the arguments that the user specified.
        accepts_overrides: Whether undeclared `--name value` options are passed to `run` as config overrides.
        reuses_memory: Whether to call `reuse_freed_memory`. It speeds up training, but a stream of large results
            fragments the retained memory.
    """

    name: str
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[..., None]
    accepts_overrides: bool = False
    reuses_memory: bool = False


def add_out_argument(parser: ArgumentParser, help_text: str = "the output directory") -> None:
    """Declare the required option `--out`."""
    parser.add_argument("--out", required=True, metavar="DIR", help=help_text)


def add_axes_argument(parser: ArgumentParser) -> None:
    """Declare `--axes`."""
    parser.add_argument("--axes", metavar="TCZYX", help="the axes in stored order, overriding the files' metadata")


def add_seed_argument(parser: ArgumentParser) -> None:
    """Declare `--seed`."""
    parser.add_argument("--seed", type=int, metavar="S", help="the random seed (default 0)")


def add_backbone_arguments(parser: ArgumentParser) -> None:
    """Declare `--lpips-backbone` and `--backbones`."""
    parser.add_argument("--lpips-backbone", metavar="NAME", help="the network for LPIPS: alexnet or vgg16")
    parser.add_argument("--backbones", metavar="DIR", help="read the metrics' weights from DIR; download nothing")


def normalize_option(word: str) -> str:
    """Rewrite `--a_b`, `--a_b=value` and `a_b=value` to start with `--a-b`. Other words are returned unchanged."""
    return re.sub(r"^--([\w.-]+)|^([\w.-]+)(?==)", lambda match: f"--{match[1] or match[2]}".replace("_", "-"), word)


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    """Parse config overrides from the command line.

    Args:
        words: Options of the form `--name value`, `--name=value` or `name=value`. Several values make a list, and an
            option without a value is true.

    Returns:
        The values by name, as `config.parse_yaml` returns them: `apply_overrides` converts text to the setting's type.
    """
    values_by_option: dict[str, list[str]] = {}
    option = ""
    for word in map(normalize_option, words):
        if word.startswith("--"):
            option, separator, value = word.partition("=")
            if option in values_by_option:
                raise UserError(f"{option} is given twice. Remove one.")
            values_by_option[option] = [value] if separator else []
        elif option:
            values_by_option[option].append(word)
        else:
            raise UserError(f"'{word}' is not an option. Write a setting as --name value.")
    return {option[2:].replace("-", "_"): _parse_values(option, values) for option, values in values_by_option.items()}


def _parse_values(option: str, words: list[str]) -> Any:
    from resmatch_jax.config import parse_yaml  # imported here to keep --help fast

    if not words:
        return "true"
    if words[0].startswith("["):  # the shell splits an unquoted list at its spaces
        words = [" ".join(words)]
    # An empty word, as from an unset shell variable, is invalid text and not null.
    values = [word and parse_yaml(f"{option}: {word}", option)[option] for word in words]
    return values[0] if len(values) == 1 else values
