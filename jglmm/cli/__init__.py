"""The `jglmm` command.

Each subcommand's module has `add_parser(subparsers)`, which sets `run`. `run(args)` does its own
heavy imports, prints the result, and may return an exit status.
"""

import argparse
import json
import math
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from jglmm import __version__
from jglmm.tables.errors import JglmmError, JglmmWarning

_COMMANDS = ("models", "estimate", "study")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jglmm: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="jglmm", description="Mixed-model selection and missing responses.")
    parser.add_argument("--version", action="version", version=f"jglmm {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        import_module(f"{__name__}.{command}").add_parser(subparsers)
    args = parser.parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", JglmmWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            with _keeping_compiled_programs():
                return args.run(args) or 0
        except (JglmmError, OSError, MemoryError) as error:
            _say("error", str(error) or "out of memory")
            return 1
        except KeyboardInterrupt:
            return 130


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that every command on a file shares."""
    parser.add_argument("file", help="a CSV or Parquet file with one row for each observation")
    parser.add_argument("formula", help="an R formula, in quotes")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def print_json(value: Any) -> None:
    """Print strict JSON: arrays become lists, and numbers that are not finite become null."""
    print(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _say(kind: str, message: object) -> None:
    print(f"jglmm: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def cache_folder() -> Path | None:
    """Where the command keeps compiled programs, or None if it cannot write there."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("JGLMM_CACHE") or user_cache_path("jglmm"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _keeping_compiled_programs() -> AbstractContextManager[None]:
    import jax

    from jglmm.numerics.compiler import trace_quickly
    from jglmm.tables import programs

    trace_quickly()
    folder = cache_folder()
    if folder and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(folder / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return programs.kept_in(folder)
