"""Time jglmm beside whichever peers are installed, and print the ratios with their targets.

    python experiments/benchmark.py [SECTION ...]

A measurement runs in a fresh process on one core, and its peer on the same core and data. Its time
is a median of CPU seconds after compilation, unless the row says otherwise. `command` and `study`
go by the wall clock. They run alone at the end, as do the sections bound by memory traffic.
Needs Linux and a quiet machine.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import benchmark_extensions as extensions
import benchmark_peers as peers
import benchmark_processes as processes
import benchmark_scaling as scaling
import benchmark_selection as selection
from benchmark_tools import SCENARIOS, Row, once
from hardware import hardware

from jglmm.studies.reports import markdown_table

SECTIONS = {
    "selection": selection.selection,
    "fit": selection.fit,
    "command": processes.command,
    "rows": scaling.rows,
    "columns": scaling.columns,
    "uneven": scaling.uneven,
    "estimate": scaling.estimate,
    "gradient": extensions.gradient,
    "nonresponse": extensions.nonresponse,
    "study": processes.study,
}
ALONE = ("command", "rows", "columns", "estimate", "study")


def machine():
    installed = filter(importlib.util.find_spec, ("glmm", "gpboost"))
    versions = {name: importlib.metadata.version(name) for name in installed}
    versions |= {name: peers.version(name) for name in peers.FAMILIES if peers.version(name)}
    if blas := peers.ask_r("sessionInfo()$BLAS"):  # rpql's speed depends on it threefold
        versions["R with"] = "OpenBLAS" if "openblas" in blas else Path(blas).name
    return ", ".join([hardware(), *(f"{name} {version}" for name, version in versions.items())])


def measure(name, options):
    """A section's rows and tables, or None if it failed: the other sections still count."""
    try:
        seconds, found = once(lambda: list(SECTIONS[name](options)), time.perf_counter)
    except Exception:
        traceback.print_exc()
        return None
    for row in found:
        if isinstance(row, Row):
            print(f"[{name}, {seconds:.0f} s]", *row.cells(), sep="  ", file=sys.stderr)
    return found


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(SECTIONS)}")
    add("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), metavar="NAME")
    add("--cap", type=float, default=60, help="most seconds for an R peer's fit; 0 skips R peers")
    add("--size", type=float, default=1, help="scale the large problems by this, from 0.01 up")
    add("--tables", action="store_true", help="run rows, columns and uneven through jglmm.select")
    add("--cached", action="store_true", help="allow JAX's disk cache, which spoils first calls")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    if options.size < 0.01 or options.cap < 0:
        parser.error("--size must be at least 0.01, and --cap at least 0")
    return options


def main():
    options = parse()
    if not options.cached:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    names = [name for name in SECTIONS if name in (options.sections or SECTIONS)]
    shared = [name for name in names if name not in ALONE]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(SECTIONS)) as pool:
        options.folder = Path(folder)
        found = dict(zip(shared, pool.map(partial(measure, options=options), shared), strict=True))
        found |= {name: measure(name, options) for name in names if name in ALONE}

    parts = [part for name in names for part in found[name] or ()]
    header = ["Work", "Beside", "Measured", "Ratio", "Target", "Met"]
    rows = [part.cells() for part in parts if isinstance(part, Row)]
    tables = [markdown_table([header, *rows], names=3), *(t for t in parts if isinstance(t, str))]
    print(*tables, f"Measured on {machine()}.", sep="\n")
    if failed := [name for name in names if found[name] is None]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
