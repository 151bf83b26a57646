"""`jglmm select`, `jglmm fit`, `jglmm predict` and `jglmm example`."""

import argparse
import math
import os
from typing import Any

from jglmm import examples
from jglmm.cli import add_table_arguments, print_json
from jglmm.tables.errors import InputError

_FAMILIES = "binomial, poisson, negative_binomial, gamma, inverse_gaussian or gaussian"
_SHARED = ("link", "weights", "subject_weights", "method", "nodes", "known_mean")
_SELECTING = ("keep", "keep_random", "penalty", "random_step")
_SWITCHES = {
    "hierarchy": "a random slope brings its fixed effect along",
    "overdispersion": "allow counts and binomial trials extra variance",
    "polish": "improve the model by adding, dropping and swapping terms",
}


def add_parser(subparsers: Any) -> None:
    select = subparsers.add_parser("select", help="select fixed and random effects, and refit")
    _add_model_arguments(select)
    for option, side in (("--keep", "fixed"), ("--keep-random", "random")):
        text = f"a {side} term that is always in the model; may be repeated"
        select.add_argument(option, action="append", default=[], metavar="TERM", help=text)
    select.add_argument("--penalty", default="scad", help="scad, lasso, mcp or adaptive_lasso")
    select.add_argument("--random-step", default="likelihood", choices=("likelihood", "group"))
    for name, text in _SWITCHES.items():
        select.add_argument(
            f"--{name}", action=argparse.BooleanOptionalAction, default=True, help=text
        )
    select.add_argument("--split", action="store_true", help="add p-values by sample splitting")
    select.add_argument("--stability", action="store_true", help="add selection frequencies")
    select.add_argument("--seed", type=int, default=0, help="for --split and --stability")
    select.set_defaults(run=_select)

    fit = subparsers.add_parser("fit", help="fit one mixed model")
    _add_model_arguments(fit)
    fit.add_argument("--dispersion", type=_dispersion, help='a number, or with PQL "estimate"')
    fit.set_defaults(run=_fit)

    predict = subparsers.add_parser("predict", help="print a saved model's predictions as CSV")
    predict.add_argument("model", help="a file written by --save")
    predict.add_argument("file", help="a CSV or Parquet file")
    predict.add_argument("--effects", default="known", choices=("known", "new", "zero", "average"))
    predict.add_argument("--scale", default="response", choices=("response", "link"))
    predict.add_argument("--level", type=float, default=0.95, help="of the intervals")
    predict.set_defaults(run=_predict)

    example = subparsers.add_parser("example", help="run a selection on simulated clinic data")
    arguments = [str(examples.PATH), examples.FORMULA, "--family", "poisson"]
    example.set_defaults(run=lambda _: _select(select.parse_args(arguments)))


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser)
    parser.add_argument("--family", required=True, help=_FAMILIES)
    parser.add_argument("--link", help="logit, probit, cloglog, log, inverse or identity")
    parser.add_argument("--weights", metavar="COLUMN", help="how many times each row counts")
    parser.add_argument("--subject-weights", metavar="COLUMN", help="likewise each subject")
    parser.add_argument("--method", choices=("laplace", "agq", "pql"))
    parser.add_argument("--nodes", type=int, help="of the quadrature, in each dimension")
    parser.add_argument(
        "--missing",
        metavar="FORMULA",
        help='responses are missing not at random, by a model such as "~ age"',
    )
    parser.add_argument("--follow-up", metavar="COLUMN", help="true where a response came later")
    parser.add_argument("--tilt", type=float, help="the effect of y on the logit of responding")
    parser.add_argument(
        "--sensitivity", type=float, nargs="*", metavar="TILT", help="repeat at other tilts"
    )
    parser.add_argument("--known-mean", type=float, help="the population's mean response")
    parser.add_argument("--robust", action="store_true", help="show cluster-robust errors")
    parser.add_argument("--save", metavar="MODEL.json", help="write the model for jglmm predict")


def _dispersion(text: str) -> float | str:
    return text if text == "estimate" else float(text)


def _model(function: Any, args: argparse.Namespace, *options: str) -> Any:
    if args.save and os.path.exists(args.save) and os.path.samefile(args.save, args.file):
        raise InputError(f"--save would overwrite the data in {args.file!r}; choose another name")
    given = {name: getattr(args, name) for name in (*_SHARED, *options)}
    if any(value is not None for value in (args.missing, args.follow_up, args.tilt)):
        from jglmm.tables.nonignorable import Nonignorable

        given["missing"] = Nonignorable(args.missing or "~ 1", args.follow_up, args.tilt)
    model = function(args.formula, args.file, args.family, **given)
    if args.save:
        model.save(args.save)
    return model


def _select(args: argparse.Namespace) -> int:
    from jglmm.tables import fitting, resampling

    model = _model(fitting.select, args, *_SELECTING, *_SWITCHES)
    extras = {}
    if args.split:
        extras["sample_splitting"] = resampling.sample_splitting(model, 50, 0.95, args.seed)
    if args.stability:
        extras["stability"] = resampling.stability(model, 100, args.seed)
    return _report(model, args, extras)


def _fit(args: argparse.Namespace) -> int:
    from jglmm.tables import fitting

    return _report(_model(fitting.fit, args, "dispersion"), args, {})


def _report(model: Any, args: argparse.Namespace, extras: dict[str, Any]) -> int:
    from jglmm.tables.report import text_table
    from jglmm.tables.sensitivity import sensitivity

    if args.sensitivity is not None:
        extras["sensitivity"] = sensitivity(model, args.sensitivity or None)
    if args.json:
        print_json(model.to_dict() | extras)
    else:
        tables = (text_table(name.replace("_", " ").capitalize(), v) for name, v in extras.items())
        print(model.summary(args.robust), *tables, sep="\n\n")
    return 0 if model.converged else 3


def _predict(args: argparse.Namespace) -> None:
    from jglmm.tables import predicting, storage

    model = storage.load(args.model)
    columns = predicting.predict(model, args.file, args.effects, args.scale, args.level)
    print(",".join(columns))
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        print(",".join("NA" if math.isnan(value) else repr(value) for value in row))
