"""Monte Carlo studies: simulators, a runner that resumes, and reports. See docs/studies.md."""

from jglmm.studies.config import load
from jglmm.studies.metrics import STANDARD, Metric, Truth
from jglmm.studies.missing_design import MissingDesign
from jglmm.studies.missing_methods import Baseline, Estimate
from jglmm.studies.mixed_design import MixedDesign, Nonresponse
from jglmm.studies.mixed_methods import Oracle, Penalised, Select
from jglmm.studies.programs import draw
from jglmm.studies.results import Results
from jglmm.studies.runner import run
from jglmm.studies.study import Design, Study, StudyError

__all__ = [
    "STANDARD",
    "Baseline",
    "Design",
    "Estimate",
    "Metric",
    "MissingDesign",
    "MixedDesign",
    "Nonresponse",
    "Oracle",
    "Penalised",
    "Results",
    "Select",
    "Study",
    "StudyError",
    "Truth",
    "draw",
    "load",
    "run",
]
