"""`jglmm study`: run or resume a Monte Carlo study from a TOML file."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "study",
        help="run a Monte Carlo study",
        description="Run the study in a TOML file, or resume it, and print its tables.",
    )
    parser.add_argument("config", type=Path, help="the study's TOML file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="results folder")
    parser.add_argument("--replicates", type=int, metavar="N", help="instead of the config's")
    parser.add_argument("--quick", action="store_true", help="use the config's [quick] table")
    parser.add_argument("--batch", type=int, metavar="N", help="replicates per vmap call")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="default: every core or device")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    parser.add_argument("--no-progress", action="store_true", help="hide the progress bar")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from jglmm import studies

    results = studies.run(
        studies.load(args.config, replicates=args.replicates, quick=args.quick),
        args.out,
        batch=args.batch,
        workers=args.workers,
        scheduler=args.scheduler,
        progress=not args.no_progress,
    )
    print(results.markdown(), end="")
