"""The command line. It parses arguments, calls the public API and prints. JAX is imported when a command runs."""

import argparse
import logging
import sys
from collections.abc import Sequence

from resmatch_jax import __version__
from resmatch_jax.cli import export, isotropic, published, superres, sweep
from resmatch_jax.cli.command import Command, normalize_option, parse_overrides
from resmatch_jax.errors import Interrupted, UserError
from resmatch_jax.runtime.cpu import reuse_freed_memory
from resmatch_jax.runtime.signals import raise_on_sigterm

COMMANDS: list[Command] = [
    *superres.COMMANDS,
    *export.COMMANDS,
    *isotropic.COMMANDS,
    *published.COMMANDS,
    *sweep.COMMANDS,
]


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `resmatch` and all its subcommands."""
    parser = argparse.ArgumentParser(
        prog="resmatch", description="Restore fluorescence images, with calibrated uncertainty."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        epilog = "Any config setting can follow, as in --learning-rate 1e-3." if command.accepts_overrides else None
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=command.summary,
            epilog=epilog,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # the Python functions define the defaults
        )
        command.add_arguments(subparser)
        subparser.set_defaults(command=command)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. Exit with status 2 after a user error, and with 128 + the signal number after a signal.

    Args:
        argv: The arguments after the program's name. Defaults to `sys.argv[1:]`.
    """
    parser, words = build_parser(), sys.argv[1:] if argv is None else argv
    # Another spelling of a declared option, such as --pixel_size, is parsed as that option and not as an override.
    _, unknown_words = parser.parse_known_args(words)
    namespace, unknown_words = parser.parse_known_args(
        [normalize_option(word) if word in unknown_words else word for word in words]
    )
    arguments = vars(namespace)
    command = arguments.pop("command")
    if unknown_words and not command.accepts_overrides:
        parser.error(f"unrecognized arguments: {' '.join(unknown_words)}")
    if command.reuses_memory:
        reuse_freed_memory()
    # Suppress the messages that third-party libraries send to the root logger.
    logging.getLogger().addHandler(logging.NullHandler())
    handler, logger = logging.StreamHandler(), logging.getLogger("resmatch_jax")
    logger.addHandler(handler)
    try:
        with raise_on_sigterm():
            command.run(**parse_overrides(unknown_words) | arguments)
    except (UserError, OSError) as error:
        print(f"resmatch {command.name}: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as interrupt:
        print(f"resmatch {command.name}: {str(interrupt) or 'Stopped.'}", file=sys.stderr)
        sys.exit(interrupt.exit_status if isinstance(interrupt, Interrupted) else 130)
    finally:
        logger.removeHandler(handler)
