import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from jglmm import studies
from jglmm.numerics.status import Status
from jglmm.studies import StudyError, batches, figures, runner

run = partial(studies.run, progress=False)


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "save_figures", lambda *_: None)


def files(folder):
    return sorted(folder.glob("replicates/*/*.parquet"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def uninterrupted(pooled, tmp_path):
    """Assert that results are those of one undisturbed run."""
    expected = run(pooled, tmp_path / "whole", batch=1, workers=1).outcomes("counts", "pooled")
    assert 0 < expected["fixed"][:, 1].mean() < 1

    def check(results):
        found = results.outcomes("counts", "pooled")
        np.testing.assert_array_equal(found["replicate"], np.arange(pooled.replicates))
        np.testing.assert_array_equal(found["fixed"], expected["fixed"])
        np.testing.assert_allclose(found["estimate"], expected["estimate"], rtol=0, atol=1e-8)

    return check


def test_batch_size_and_workers_change_nothing(pooled, uninterrupted, tmp_path):
    uninterrupted(run(pooled, tmp_path / "batched", batch=7, workers=3))
    whole, batched = (
        (tmp_path / name / "summary.csv").read_bytes() for name in ("whole", "batched")
    )
    assert whole == batched


def test_other_cells_and_names_change_nothing(pooled, tmp_path):
    design = pooled.designs["counts"]
    larger = replace(pooled, designs={"first": replace(design, rho=0.5), "renamed": design})
    alone = run(pooled, tmp_path / "a").outcomes("counts", "pooled")["estimate"]
    both = run(larger, tmp_path / "b")
    np.testing.assert_allclose(both.outcomes("renamed", "pooled")["estimate"], alone, atol=1e-12)
    assert not np.allclose(both.outcomes("first", "pooled")["estimate"], alone)


def test_a_killed_study_resumes(pooled, uninterrupted, tmp_path):
    # The child has two devices and no float64 flag. It stalls after three files, to be killed.
    script = """
import pickle, sys, time, jax
jax.config.update("jax_num_cpu_devices", 2)
from jglmm.studies import runner, storage
runner.TASK_REPLICATES, write, written = 10, storage.Store.write, []
def stalling(*arguments):
    written.append(write(*arguments))
    time.sleep(300 * (len(written) == 3))
storage.Store.write = stalling
runner.run(pickle.load(sys.stdin.buffer), sys.argv[1], workers=2, progress=False)
"""
    out = tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-c", script, out], stdin=subprocess.PIPE) as child:
        try:
            child.stdin.write(cloudpickle.dumps(pooled))
            child.stdin.close()
            wait_for(lambda: len(files(out)) == 3 or child.poll() is not None)
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    before = {path: path.stat().st_mtime_ns for path in files(out)}
    (files(out)[0].parent / ".torn.partial").write_bytes(b"PAR1")
    uninterrupted(run(pooled, out))
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert sum(pq.read_metadata(path).num_rows for path in files(out)) == pooled.replicates


def test_dask_survives_the_loss_of_a_worker(pooled, uninterrupted, tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(runner, "TASK_REPLICATES", 1)
    out = tmp_path / "dask"
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback) as cluster,
        ThreadPoolExecutor(1) as thread,
    ):
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2)
            write = runner.Store.write

            def write_then_kill(*arguments):
                write(*arguments)
                if len(files(out)) == 20:
                    workers[0].kill()

            monkeypatch.setattr(runner.Store, "write", write_then_kill)
            results = thread.submit(run, pooled, out, scheduler=address, batch=1).result(120)
            assert workers[0].wait(10) == -signal.SIGKILL
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    uninterrupted(results)


def test_replicates_can_be_added_or_left_out(pooled, uninterrupted, tmp_path):
    run(replace(pooled, replicates=25), tmp_path / "grown")
    uninterrupted(run(pooled, tmp_path / "grown"))
    fewer = run(replace(pooled, replicates=10), tmp_path / "grown")
    assert set(fewer.summary["replicates"]) == {10}


def test_files_say_where_they_came_from(normal_mean, tmp_path):
    run(normal_mean, tmp_path)
    about = json.loads(pq.read_schema(files(tmp_path)[0]).metadata[b"jglmm"])
    assert (about["format"], about["config"]["seed"], about["method"]) == (1, 1, "mean")
    assert about["versions"]["jax"] == jax.__version__
    table = pd.concat(map(pd.read_parquet, files(tmp_path)))
    assert list(table["replicate"]) == list(range(50))
    first = studies.draw(normal_mean.designs["normal"], 0, seed=1)
    assert table["estimate"].iloc[0][0] == pytest.approx(first.mean())


def test_another_config_is_refused(pooled, tmp_path):
    def shifted(by):
        return {"pooled": lambda sample, key: {"estimate": sample.data.x[0] + by}}

    study = replace(pooled, methods=shifted(1.0))
    run(study, tmp_path)
    run(replace(study, methods=shifted(1.0), title="A new title is no change"), tmp_path)
    other = {"counts": replace(pooled.designs["counts"], p=5)}
    for change, words in [
        ({"seed": 4}, "seed was 3 and is now 4"),
        ({"designs": other}, "designs.counts.p was 4 and is now 5"),
        ({"methods": shifted(2.0)}, "methods.pooled.code"),
    ]:
        with pytest.raises(StudyError, match=words):
            run(replace(study, **change), tmp_path)


def test_other_peoples_files_and_damage(normal_mean, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(StudyError, match="choose another folder"):
        run(normal_mean, tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"
    run(normal_mean, tmp_path / "new")
    files(tmp_path / "new")[0].write_bytes(b"junk")
    with pytest.raises(StudyError, match="damaged; delete it"):
        run(normal_mean, tmp_path / "new")


@dataclass(frozen=True)
class Cramped:
    """Needs room above the first value, and can grow to 3."""

    room: int = 1

    def __call__(self, y, key):
        status = jnp.where(y[0] < self.room, Status.CONVERGED, Status.CAPACITY)
        return {"estimate": y[:1], "room": self.room, "status": status}

    def enlarged(self, outcome):
        return Cramped(self.room + 1) if self.room < 3 else None


def test_a_replicate_that_lacks_capacity_gets_more(normal_mean, tmp_path):
    results = run(replace(normal_mean, methods={"m": Cramped()}), tmp_path, batch=4)
    found = results.outcomes("normal", "m")
    first = found["estimate"][:, 0]
    np.testing.assert_array_equal(found["room"], np.clip(np.floor(first) + 1, 1, 3))
    np.testing.assert_array_equal(found["failed"], first >= 3)
    assert set(results.summary["causes"]) == {f"capacity {(first >= 3).sum()}"}


@pytest.mark.parametrize(
    ("method", "words"),
    [
        (lambda y, key: y.mean(), "must return a dict"),
        (lambda y, key: {"estimate": y}, r"'estimate' of shape \(25,\)"),
        (lambda y, key: {"seconds": y[0]}, "reserved"),
    ],
)
def test_a_wrong_outcome_is_named_and_leaves_the_folder_free(normal_mean, tmp_path, method, words):
    with pytest.raises(StudyError, match=words):
        run(replace(normal_mean, methods={"m": method}), tmp_path)
    assert not list(tmp_path.iterdir())


def test_batches_follow_speed_and_memory(normal_mean, monkeypatch):
    cell = normal_mean.cells()[0]

    def batch(seconds, remaining=10**9):
        monkeypatch.setattr(batches, "_seconds", lambda *_: seconds)
        return batches.pace(cell, remaining, workers=1).batch

    assert batch(1e-5) == batches.LARGEST_BATCH
    assert batch(1e-5, remaining=5) == 1  # not worth a second compilation
    assert batch(0.1) == (1 if jax.default_backend() == "cpu" else batches.LARGEST_BATCH)
    monkeypatch.setattr(batches, "memory", lambda: 40 * 8 * batches.Pipeline(cell, 1).bytes)
    assert batch(1e-5) == 32
