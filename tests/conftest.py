import os
from pathlib import Path

import jax
import pytest

from jglmm.numerics import compiler

jax.config.update("jax_enable_x64", True)

# Compiling takes most of the tests' time, and most programs run only a few times.
OPTIONS = compiler.cpu_options(0)
FLAGS = " ".join(f"--{name}={str(value).lower()}" for name, value in OPTIONS.items())
os.environ.setdefault("XLA_FLAGS", FLAGS)
compiler.USUAL_LEVEL = 0
compiler.trace_quickly()


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data and scenarios that may stand beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder
