"""`jglmm estimate`."""

import argparse
from typing import Any

from jglmm.cli import add_table_arguments, print_json

_PASSED = (
    "follow_up",
    "instrument",
    "auxiliary",
    "family",
    "link",
    "law",
    "form",
    "weights",
    "seed",
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("estimate", help="estimate with responses missing not at random")
    add_table_arguments(parser)
    add = parser.add_argument
    add("--target", default="mean", type=_target, help="mean, regression, median, or 0.25,0.75")

    source = parser.add_argument_group("what identifies the tilt; give one").add_argument
    source("--follow-up", metavar="COLUMN", help="true for a nonrespondent reached later")
    text = "predicts the response, but not responding; may be repeated"
    source("--instrument", action="append", default=[], metavar="TERM", help=text)
    source("--tilt", type=float, nargs="+", help="log-odds of responding per unit of each response")
    text = "estimate at 21 tilts from LOW to HIGH, by default -1 to 1 per standard deviation"
    source("--sensitivity", type=float, nargs="*", metavar="LOW HIGH", help=text)

    add("--null", type=float, default=0.0, help="the value whose tipping point is sought")
    text = "a covariate of the respondents' model only; may be repeated"
    add("--auxiliary", action="append", default=[], metavar="TERM", help=text)
    add("--family", default="gaussian", help="gaussian, binomial, poisson or gamma")
    add("--link", help="of a regression target")
    add("--law", help="normal, binomial, poisson, gamma, lognormal or residual")
    add("--form", help="augmented, source, direct or weighted")
    text = "tilt by sampling-importance-resampling"
    add("--sampling", type=int, nargs=2, metavar=("DRAWS", "KEEP"), help=text)
    add("--bootstrap", type=int, metavar="REPLICATES", help="add bootstrap intervals")
    add("--weights", metavar="COLUMN", help="how many times each row counts")
    add("--seed", type=int, default=0, help="for --sampling and --bootstrap")
    parser.set_defaults(run=_run)


def _target(text: str) -> str | list[float]:
    return text if text.isalpha() else [float(level) for level in text.split(",")]


def _run(args: argparse.Namespace) -> None:
    import numpy as np

    from jglmm.missing import Sampling
    from jglmm.tables.errors import InputError, check_count
    from jglmm.tables.estimate import estimate
    from jglmm.tables.report import text_table

    if args.sensitivity and len(args.sensitivity) != 2:
        raise InputError("--sensitivity takes the lowest and the highest tilt, or nothing")
    options = {name: getattr(args, name) for name in _PASSED} | {"tilt": args.tilt}
    if args.sensitivity is not None and not (args.tilt or args.follow_up or args.instrument):
        options["tilt"] = 0.0
    if args.sampling:
        check_count("DRAWS", args.sampling[0], 2)
        check_count("KEEP", args.sampling[1], 1)
        options["sampling"] = Sampling(*args.sampling)
    result = estimate(args.formula, args.file, args.target, **options)

    values, texts = result.to_dict(), [result.summary()]
    if args.bootstrap is not None:
        values["bootstrap"] = intervals = result.bootstrap(args.bootstrap, seed=args.seed)
        lower, upper = zip(*intervals.values(), strict=True)
        columns = {"term": list(intervals), "2.5%": lower, "97.5%": upper}
        texts.append(text_table("Bootstrap intervals", columns))
    if args.sensitivity is not None:
        ends = args.sensitivity
        grid = (ends[0] * np.arange(20, -1, -1) + ends[1] * np.arange(21)) / 20 if ends else None
        analysis = result.sensitivity(grid, args.null)
        values["sensitivity"] = analysis.to_dict()
        texts.append(analysis.summary())
    if args.json:
        print_json(values)
    else:
        print(*texts, sep="\n\n")
