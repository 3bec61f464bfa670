import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import distributed
import jax
import numpy as np
import pytest
import xarray as xr

import epijax as ej
from epijax.engine.chunks import planned_bytes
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


@contextmanager
def cluster_of_processes(folder, root):
    """A scheduler and two workers, each started by itself in a folder of its own."""
    environment, started = os.environ | {"PYTHONPATH": str(root)}, []

    def start(name, module, *flags):
        (folder / name).mkdir()
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            "--host=127.0.0.1",
            "--no-dashboard",
            *flags,
        ]
        started.append(subprocess.Popen(command, cwd=folder / name, env=environment))

    try:
        start(
            "scheduler",
            "dask_scheduler",
            "--port=0",
            "--dashboard-address=127.0.0.1:0",
            "--scheduler-file=address.json",
        )
        file = str(folder / "scheduler/address.json")
        with distributed.Client(scheduler_file=file, set_as_default=False) as client:
            for name in "first", "second":
                start(
                    name,
                    "dask_worker",
                    client.scheduler.address,
                    "--nthreads=1",
                    "--no-nanny",
                    "--dashboard-address=127.0.0.1:0",
                    "--local-directory=.",
                )
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(
    cars, root, tmp_path, monkeypatch
):
    with cluster_of_processes(tmp_path, root) as client:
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
        assert (len(finished), len(client.run(os.getpid))) == (24, 1)

        # By relative paths, which lead nowhere from a worker's folder.
        monkeypatch.chdir(tmp_path)
        flags = write_study(tmp_path).name, "--vary=bias.factor=0.2:1:9000"
        invoke("sweep", *flags, "--out", "far", "--scheduler", client.scheduler.address)
        assert len(finished) == 27
    invoke("sweep", *flags, "--out", "near")
    xr.testing.assert_identical(ej.load_sweep("far"), ej.load_sweep("near"))


@pytest.mark.slow
def test_a_pool_of_spawned_processes(cars):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        found = ej.sweep(cars, GRID, executor=pool, **OPTIONS)
    xr.testing.assert_identical(found, ej.sweep(cars, GRID, **OPTIONS))


@pytest.mark.slow
def test_a_job_array_may_finish_in_any_order_and_repeat_a_task(root, tmp_path):
    flags = "sweep", write_study(tmp_path), "--vary=bias.factor=0.2:1:20000"

    def task(number):
        command = [
            sys.executable,
            "-m",
            "epijax",
            *flags,
            "--out",
            tmp_path / "array",
            f"--shard={number}/3",
        ]
        return subprocess.Popen(
            command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )

    for wave in (3, 3, 1), (2,):
        assert not (tmp_path / "array/sweep.nc").exists()
        for process in [*map(task, wave)]:
            assert (process.communicate()[1], process.returncode) == (b"", 0)
    invoke(*flags, "--out", tmp_path / "alone")
    xr.testing.assert_identical(
        ej.load_sweep(tmp_path / "array"), ej.load_sweep(tmp_path / "alone")
    )
    assert (tmp_path / "array/sweep.nc").exists()


ON_FOUR_DEVICES = """
import jax, numpy as np, epijax as ej
from epijax.engine import runner

used, run = set(), runner.dense_batch
def noting(*arguments):
    found = run(*arguments)
    used.update(found.devices())
    return found

runner.dense_batch = noting
grid = {"bias.factor": np.linspace(0.2, 1, 64)}
found = ej.sweep(ej.datasets.electric_cars(), grid, steps=3, chunk_size=8)
swept, used = len(used), set()
ej.effect_of_bias(ej.datasets.electric_cars(), rule=ej.Sampled(), runs=2**14, steps=1, shuffles=0)
print(min(swept, len(used)), *found["adoption"].values)
"""


@pytest.mark.slow
def test_every_device_takes_chunks_of_its_own(cars, root):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_FOUR_DEVICES]
    used, *adoption = subprocess.check_output(command, cwd=root, env=environment).split()
    expected = ej.sweep(cars, {"bias.factor": np.linspace(0.2, 1, 64)}, steps=3)["adoption"]
    assert int(used) == 4
    np.testing.assert_allclose(np.array(adoption, float), expected, rtol=1e-6)


def test_a_chunk_is_as_wide_as_the_compilers_plan_allows(cars, monkeypatch):
    monkeypatch.setattr("epijax.engine.workload.device_memory", lambda _: 2 * 10**8)
    widths, device = [], jax.devices()[0]
    for gradients in False, "reliability":
        grid = {"bias.factor": np.linspace(0.2, 1, 10**5)}
        job = make_job(
            cars, grid, steps=100, metrics="adoption", rule=ej.Sigmoid(), gradients=gradients
        )
        widths.append(job.workloads[0].width(device))
        programs = job.workloads[0].programs(device, widths[-1])
        assert (
            0.15
            < max(planned_bytes(one.lower().compile()) for one in programs) / (0.5 * 10**8)
            <= 1
        )
    assert widths[0] > 8 * widths[1]


BARE = """
import sys
for name in "pydantic openpyxl h5netcdf psutil tqdm networkx matplotlib rich typer".split():
    sys.modules[name] = None
import epijax as ej
pair = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.5)
ej.simulate(pair)
print(sorted({"pandas", "xarray", "numba"} & set(sys.modules)))
print(ej.sweep(pair, {"resistivity": [0.5]})["adoption"].item())
"""


@pytest.mark.slow
def test_a_sweep_needs_few_packages_and_a_run_fewer(root):
    assert subprocess.check_output([sys.executable, "-c", BARE], cwd=root).split() == [
        b"[]",
        b"1.0",
    ]
