import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import distributed
import numpy as np
import pytest
import xarray as xr

import epijax as ej
from epijax.studies.sweeps import execution
from epijax.studies.sweeps.job import make_job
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
    with (
        distributed.LocalCluster(n_workers=2, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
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


ON_FOUR_DEVICES = """
import jax, numpy as np, epijax as ej
from epijax.studies.sweeps import job

used, run = set(), job.batch_metrics
def noting(*arguments):
    found = run(*arguments)
    used.update(found.devices())
    return found

job.batch_metrics = noting
grid = {"bias.factor": np.linspace(0.2, 1, 64)}
found = ej.sweep(ej.datasets.electric_cars(), grid, steps=3, chunk_size=8)
print(len(used), *found["adoption"].values)
"""


@pytest.mark.slow
def test_every_device_takes_chunks_of_its_own(cars, root):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_FOUR_DEVICES]
    used, *adoption = subprocess.check_output(command, cwd=root, env=environment).split()
    expected = ej.sweep(cars, {"bias.factor": np.linspace(0.2, 1, 64)}, steps=3)["adoption"]
    assert int(used) == 4
    np.testing.assert_allclose(np.array(adoption, float), expected, rtol=1e-6)


def test_a_chunk_fits_a_devices_memory(cars):
    def width(gigabytes, gradients):
        options = dict.fromkeys(["policy", "rule", "replicates", "chunk_size"])
        job = make_job(cars, GRID, steps=100, metrics="cost", gradients=gradients, **options)
        device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": int(gigabytes * 1e9)})
        return job.width(job.graphs[0], device)

    assert width(0.4, False) == 2 * width(0.2, False) > 8 * width(0.2, "reliability")
    assert width(0.2, "reliability") * cars.people * 100 * 4 < 0.2e9
