"""The machine that a figure was measured on, in words."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from jglmm.studies.workers import cores


def hardware():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{model[1] if model else platform.machine()} ({cores()} core{'s' * (cores() > 1)},"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB) with jax {version('jax')}"
    )
