"""Run the replicates that a study's folder lacks, then write its reports."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from jglmm.studies import workers as places
from jglmm.studies.batches import Pace, compute, pace
from jglmm.studies.results import Results
from jglmm.studies.storage import Store
from jglmm.studies.study import Cell, Study, StudyError

TASK_SECONDS = 1.0  # about the most work that one file holds, and so that a kill can lose
TASK_REPLICATES = 8192
TASK_BYTES = 2**25


@dataclass
class _Job:
    """What is left of one cell."""

    cell: Cell
    gaps: list[range]
    pace: Pace | None = None
    timing: bool = False  # its pace has been asked for
    row_bytes: int = 2**16  # a guess, until its first results

    @property
    def remaining(self) -> int:
        return sum(map(len, self.gaps))

    def take(self, batch: int, seconds: float, workers: int) -> range:
        """Remove the next task: whole batches, and smaller near the end, to finish together."""
        wanted = min(TASK_SECONDS / seconds, TASK_REPLICATES, TASK_BYTES / self.row_bytes)
        size = int(min(wanted, max(self.remaining / workers, wanted / 8)))
        gap = self.gaps.pop(0)
        task = gap[: max(size // batch, 1) * batch]
        if rest := gap[len(task) :]:
            self.gaps.insert(0, rest)
        return task


def run(
    study: Study,
    out: str | os.PathLike[str],
    *,
    batch: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Results:
    """Run `study` into the folder `out`, or resume it there.

    `batch` replicates go through `vmap` together; by default it is chosen by timing. `workers`
    limits the local threads, and `scheduler` is the address of a Dask scheduler to use instead.
    None of the three changes a replicate's data.
    """
    for name, value in {"batch": batch, "workers": workers}.items():
        if value is not None and value < 1:
            raise StudyError(f"{name} must be at least 1, not {value}")
    store = Store(Path(out), study.config())
    jobs = [_Job(cell, store.missing(cell.names, study.replicates)) for cell in study.cells()]
    total = len(jobs) * study.replicates
    done = total - sum(job.remaining for job in jobs)
    if done < total:
        with (
            places.dask(scheduler) if scheduler else places.local(workers) as place,
            tqdm(total=total, initial=done, unit=" replicates", disable=not progress) as bar,
        ):
            _schedule(jobs, place, batch, store, bar.update)
    results = Results(study, store)
    results.write()
    return results


def _schedule(
    jobs: list[_Job],
    place: places.Workers,
    batch: int | None,
    store: Store,
    advance: Callable[[int], object],
) -> None:
    """Keep every worker supplied, and save results as they come, until no job has any gap."""
    running: dict[Future, _Job] = {}
    while True:
        workers = place.size()
        for job in jobs:
            # One task more than the workers hides the time that saving takes.
            while job.gaps and job.pace and len(running) <= workers:
                indices = job.take(*job.pace, workers)
                running[place.submit(compute, job.cell, indices, job.pace.batch)] = job
            if job.gaps and not job.timing and len(running) <= workers:
                job.timing = True
                running[place.submit(pace, job.cell, job.remaining, workers, batch)] = job
        if not running:
            return
        # The timeout lets workers that join a cluster later get their share.
        for future in wait(running, TASK_SECONDS, FIRST_COMPLETED).done:
            job, result = running.pop(future), future.result()
            if job.pace is None:
                job.pace = result
                continue
            store.write(job.cell.names, result)
            job.pace = Pace(job.pace.batch, float(result["seconds"][0]))
            job.row_bytes = sum(column[0].nbytes for column in result.values())
            advance(len(result["replicate"]))
