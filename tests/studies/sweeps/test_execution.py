import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import pytest
import xarray as xr

import epijax as ej
from epijax.studies.sweeps import execution
from tests.studies_on_disk import invoke, write_study

GRID = {"bias.factor": np.linspace(0.2, 1, 12)}
OPTIONS = {
    "policy": ej.LQR(),
    "steps": 3,
    "replicates": ej.Replicates(16, noise=0.05),
    "chunk_size": 8,
}


def test_threads_keep_the_callers_precision(float64):
    cars, options = ej.datasets.electric_cars(), OPTIONS | {"policy": ej.LQR()}
    with ThreadPoolExecutor(3) as threads:
        found = ej.sweep(cars, GRID, executor=threads, **options)
    xr.testing.assert_identical(found, ej.sweep(cars, GRID, **options))
    assert (found["cost"] != found["cost"].astype("float32")).any()


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_forking_and_other_objects_are_refused(cars):
    forking = ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork"))
    for executor, message in (forking, "get_context"), (4, "Executor"):
        with pytest.raises(ValueError, match=message):
            ej.sweep(cars, GRID, executor=executor)


@pytest.mark.slow
def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(cars, tmp_path, monkeypatch):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **local) as cluster, cluster.get_client() as client:
        victim, finished = next(iter(client.run(os.getpid).values())), []

        def killing(*arguments):
            for result in on_executor(*arguments):
                finished.append(result)
                if len(finished) == 1:
                    os.kill(victim, signal.SIGKILL)
                yield result

        on_executor = execution._on_executor
        monkeypatch.setattr(execution, "_on_executor", killing)
        found = ej.sweep(cars, GRID, executor=client.get_executor(), **OPTIONS)
        xr.testing.assert_identical(found, ej.sweep(cars, GRID, **OPTIONS))
        assert len(finished) == 24

        flags = write_study(tmp_path), "--vary=bias.factor=0.2:1:9000"
        invoke("sweep", *flags, "--out", tmp_path / "far", "--scheduler", cluster.scheduler_address)
        assert len(finished) == 27
    invoke("sweep", *flags, "--out", tmp_path / "near")
    xr.testing.assert_identical(ej.load_sweep(tmp_path / "far"), ej.load_sweep(tmp_path / "near"))
