"""Compile the sweep for an H100 on a machine without one, and fail on what would not launch there.

Run it from the project's folder as `python -m experiments.compile_for_gpu`. It needs Python 3.12,
`jax>=0.11.2`, and the same versions of `jax-cuda13-plugin` and `jax-cuda13-pjrt`, with
`nvidia-cuda-nvcc`. With `--scatter`, it takes a product by sorted scatter, which must fail.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
# While it dumps, XLA gives each warning a stack trace, whose names take minutes to look up.
os.environ["LLVM_DISABLE_SYMBOLIZATION"] = "1"

import jax
from jax.experimental import topologies

from epijax.engine.chunks import MEMORY_PART, chunk_in, planned_bytes, planned_chunk
from epijax.model import sparse
from epijax.studies.sweeps.job import make_job
from epijax.studies.sweeps.with_gradients import WithGradientsOfMeans
from experiments.gpu_cases import random_people, sweeps

MEMORY, MOST_LOCAL_BYTES = 84_942_979_072, 1024
POOL = int(0.75 * MEMORY)  # which JAX takes
H100 = {
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    **{f"registers_per_{part}_limit": 2**16 for part in ("block", "core")},
    **dict(
        zip((f"block_dim_limit_{axis}" for axis in "xyz"), (2**31 - 1, 65535, 65535), strict=True)
    ),
    **dict(zip((f"thread_dim_limit_{axis}" for axis in "xyz"), (1024, 1024, 64), strict=True)),
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
}
FLOAT_ATOMIC = re.compile(r"\b(?:atom|red)\.\S*\.f(?:16|32|64)\b|\batom\.\S*cas\.b(?:32|64)\b")


def absent_h100() -> Any:
    numbers = " ".join(f"{key}: {value}" for key, value in H100.items())
    described = (
        f'gpu_device_info {{ {numbers} }} platform_name: "CUDA" '
        "dnn_version_info { major: 9 minor: 10 } "
        'device_description_str: "NVIDIA H100 80GB HBM3"'
    )
    jax.devices()  # which loads the plugin
    return topologies.get_topology_desc(
        platform="cuda", target_config=described, topology="1x1x1"
    ).devices[0]


def sorted_scatter(left: sparse.Rows, right: jax.Array) -> jax.Array:
    terms = left.values.reshape(-1, *[1] * (right.ndim - 1)) * right[left.columns]
    return jax.ops.segment_sum(terms, left.rows, len(left.row_starts) - 1, indices_are_sorted=True)


def faults_of(scenario: Any, name: str, options: dict[str, Any], device: Any) -> list[str]:
    (workload,) = make_job(scenario, **options).workloads
    start = time.perf_counter()
    if isinstance(workload, WithGradientsOfMeans):  # whose chunk is a batch of one point's runs
        width = min(workload.averaging.runs, chunk_in(scenario, POOL))
    else:
        width = planned_chunk(lambda size: workload.programs(device, size), POOL)
    programs = [program.lower() for program in workload.programs(device, width)]
    with tempfile.TemporaryDirectory() as folder:
        dump = {"xla_dump_to": folder, "xla_dump_emitter_re": "ptx|llvm"}
        planned = max(planned_bytes(program.compile(dump)) for program in programs)
        code = "".join(path.read_text() for path in Path(folder).glob("*.ptx"))
    local = max(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", code)), default=0)
    kernels, atomics = code.count(".entry"), len(FLOAT_ATOMIC.findall(code))
    print(
        f"{scenario.people:>9,} "
        f"{name:28}{width:>7,}{planned / 1e9:>7.1f}{kernels:>9}"
        f"{local:>9,}{atomics:>9}{time.perf_counter() - start:>5.0f}",
        flush=True,
    )
    checks = {
        "no PTX to check": not kernels,
        "a callback": any("callback" in program.as_text() for program in programs),
        "local memory": local > MOST_LOCAL_BYTES,
        "float atomics": atomics and "gradients" not in options,
        "memory past the plan": planned > MEMORY_PART * POOL,
    }
    return [f"{scenario.people:,} people, {name}: {fault}" for fault, has in checks.items() if has]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="*", default=[1000, 1_000_000])
    parser.add_argument("--scatter", action="store_true")
    options, faults = parser.parse_args(), []
    if options.scatter:
        sparse.gathered_product = sorted_scatter
    device = absent_h100()
    print(
        f"{'people':>9} "
        f"{'sweep':28}{'chunk':>7}{'GB':>7}{'kernels':>9}{'local B':>9}{'atomics':>9}{'s':>5}"
    )
    for scenario in map(random_people, options.people):
        for name, case in sweeps(2**16, gradient_points=4).items():
            faults += faults_of(scenario, name, case, device)
    sys.exit("\n".join(["FAILED", *faults]) if faults else 0)


if __name__ == "__main__":
    main()
