"""What a GPU, or several devices, would run. The CPU stands in for them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.special import expit

import epijax as ej
from epijax.base import cores
from epijax.dynamics import Hazard
from epijax.studies.sweeps import execution
from epijax.studies.sweeps.job import Job, make_job

NOISE = 0.1
# Person 1 hears only the seed, and so adopts with the chance expit((1 - resistivity) / NOISE).
PAIR = ej.Scenario.from_edges([0], [1], people=2, seeds=[0], resistivity=0.9, groups={"g": [1]})
DENSITY = expit(1) * expit(-1) / NOISE
CARD = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 64 * 10**9})
UNBIASED = {
    "exact": {"noise": NOISE, "runs": 2**14},
    "runs": {"rule": ej.Sampled(NOISE), "runs": 2**14},
    "replicates": {"rule": ej.Sampled(NOISE), "replicates": ej.Replicates(2**14)},
}


def job_of(**options):
    gradients = ["resistivity[g]", "resistivity"]
    return make_job(PAIR, {}, gradients=gradients, metrics="adoption", steps=1, **options)


@pytest.mark.parametrize("kind", ["exact", "replicates"])
def test_a_sweep_with_gradients_calls_back_from_no_gpu(kind, monkeypatch):
    def lowered_for(device, platform):
        (workload,) = job_of(**UNBIASED[kind]).workloads
        programs = workload.programs(device, 32)
        return "".join(each.lower(lowering_platforms=(platform,)).as_text() for each in programs)

    assert "callback" in lowered_for(jax.devices()[0], "cpu")
    monkeypatch.setattr(jax.sharding, "make_single_device_sharding", lambda _: None)
    on_a_gpu = lowered_for(CARD, "cuda")
    assert "stablehlo.while" in on_a_gpu
    assert "callback" not in on_a_gpu


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["runs", "replicates"])
def test_the_gradients_of_a_gpu_are_those_of_the_mean(kind, monkeypatch):
    monkeypatch.setattr("epijax.engine.estimators.Counterfactual.metrics", None)
    job = job_of(**UNBIASED[kind])
    (workload,) = job.workloads
    tables = workload._chunk(CARD, workload.setup, np.arange(workload.total))
    found = dict(zip(job.variables, (table[0].mean(axis=-1) for table in tables), strict=True))
    assert found["d_adoption_d_resistivity[g]"] == pytest.approx(-0.9 * DENSITY / 2, rel=0.1)
    assert found["d_adoption_d_resistivity"] == pytest.approx([0, -DENSITY / 2], abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(("path", "end"), [("rule.spontaneous", 0.0), ("resistivity", 1.0)])
def test_a_replicates_difference_stays_within_the_range(path, end):
    options = {"gradients": True, "metrics": "adoption", "steps": 1, "rule": ej.Sampled(NOISE)}
    job = make_job(PAIR, {path: [end]}, replicates=ej.Replicates(2**17), **options)
    (workload,) = job.workloads
    _, derivatives = workload._chunk(CARD, workload.setup, np.arange(workload.total))
    wanted = expit(-1) / 2 if end == 0 else -1 / (4 * NOISE) / 2
    assert derivatives.mean() == pytest.approx(wanted, rel=0.4 if end == 0 else 0.05)


def test_a_chunk_is_judged_by_the_memory_of_its_device(cars, monkeypatch):
    job = make_job(cars, {"bias.factor": [0.5, 1]}, metrics="adoption", steps=1)
    monkeypatch.setattr(Job, "least_bytes", 10**10)
    monkeypatch.setattr(cores, "memory_limit", lambda: 8 * 10**9)
    with pytest.raises(ej.InputError, match=r"there are 8\.0 GB"):
        execution.check_memory(job, computes_here=True)
    monkeypatch.setattr(execution, "devices", lambda: [CARD])
    execution.check_memory(job, computes_here=True)
    monkeypatch.setattr(Job, "least_bytes", 10**11)
    with pytest.raises(ej.InputError, match=r"there are 64\.0 GB"):
        execution.check_memory(job, computes_here=True)


def test_the_workers_of_an_executor_take_the_devices_in_turn(monkeypatch):
    monkeypatch.setattr(execution, "devices", lambda: ["first", "second"])

    def devices_of_a_new_worker():
        with ThreadPoolExecutor(1) as pool:
            return {pool.submit(execution._own_device).result() for _ in range(3)}

    threads = [devices_of_a_new_worker() for _ in range(2)]
    assert sorted(map(sorted, threads)) == [["first"], ["second"]]
    processes = set()
    for number in 1, 2:
        monkeypatch.setattr(execution, "_arrivals", iter([0]))
        monkeypatch.setattr("multiprocessing.process._current_process._name", f"Process-{number}")
        processes |= devices_of_a_new_worker()
    assert processes == {"first", "second"}


def test_without_a_cpu_back_end_nothing_calls_back(monkeypatch):
    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return jax.devices()

    def adopts(level):
        rule = ej.Expected(dynamics=Hazard(level, 0.0), runs=4001)  # a size that nothing has traced
        return ej.simulate(PAIR, rule=rule, steps=1).final_adoption[1]

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    monkeypatch.setattr(jax, "pure_callback", None)
    assert jax.value_and_grad(adopts)(0.0) == pytest.approx((0.5, 0.25), abs=0.03)
    with pytest.raises(ej.InputError, match="JAX_PLATFORMS=cuda,cpu"):
        ej.simulate(PAIR, policy=ej.MPC(0.5), rule=ej.Sampled(), steps=2)


@pytest.mark.parametrize(
    ("groups", "files", "cores_allowed"),
    [
        ("0::/job/task", {"job/cpu.max": "150000 100000", "job/task/cpu.max": "max 100000"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores_allowed):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cores, "_cpu_quotas", cores._cpu_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("NPROC", raising=False)
    assert cores.usable_cores() == cores_allowed


ON_A_MESH = """
import jax, numpy as np, epijax as ej

ring = ej.Scenario.from_edges([0, 1, 2, 3, 0], [1, 2, 3, 4, 3], people=5, directed=False,
                              seeds=[0], resistivity=0.45, groups={"g": [0, 2]})
factors, split = np.linspace(0.5, 0.7, 4, dtype="f"), jax.sharding.PartitionSpec("x")
mesh = jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))
for rule in ej.Sigmoid(0.05), ej.Expected(0.1, runs=8):
    def cost(factor):
        varied = ring.replace(bias=ej.Bias(factor))
        return ej.metrics.cost(varied, ej.simulate(varied, policy=ej.LQR(), rule=rule, steps=3))

    each = jax.vmap(jax.value_and_grad(cost))
    wanted = np.array(jax.jit(each)(factors))
    assert wanted.all()
    with jax.set_mesh(mesh):
        for spread in each, jax.shard_map(each, in_specs=split, out_specs=split):
            found = jax.jit(spread)(jax.device_put(factors, split))
            np.testing.assert_allclose(found, wanted, rtol=1e-4)

# The score function is slow to compile, so only its mean is checked.
def adoption(chance):
    rule = ej.Expected(0.1, runs=8, dynamics=ej.dynamics.GivingUp(ej.dynamics.Threshold(), chance))
    return ej.simulate(ring, rule=rule, steps=1).final_adoption

spread = jax.shard_map(jax.vmap(adoption), mesh=mesh, in_specs=split, out_specs=split)
chances = jax.device_put(np.float32([0, 1]), jax.NamedSharding(mesh, split))
assert np.array(jax.jit(spread)(chances))[:, 0].tolist() == [1, 0]
"""


@pytest.mark.slow
def test_gradients_work_over_a_mesh_and_under_shard_map(root):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", ON_A_MESH], cwd=root, env=environment, check=True)
