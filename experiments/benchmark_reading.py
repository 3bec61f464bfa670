"""What reading a study costs at the villages' size and at ten times that, and what refusals cost.

    python experiments/benchmark_reading.py [FORMAT ...]
    python experiments/benchmark_reading.py --limits

Each figure comes from a fresh process. Memory is read from /proc, so this needs Linux.
"""

import gzip
import re
import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
from timing import in_fresh_processes

import epijax as ej

PEOPLE, TIES = 9_598, 44_367
CAP = 2_000_000_000  # bytes of address space, beyond those in use after the imports
STUDY = """
[network]
edges = "{edges}"
direction = "undirected"
{nodes}
[people]
seeds = ["1"]
resistivity = {resistivity}
"""
TABLES = {
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "csv.gz": partial(pd.DataFrame.to_csv, index=False),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "dta": partial(pd.DataFrame.to_stata, write_index=False),
}
GRAPHS = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "net": nx.write_pajek,
    "mtx": lambda graph, path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph)),
}


def write_study(folder: Path, edges: str, nodes: str | None = None) -> Path:
    keys = {"nodes": f'nodes = "{nodes}"', "resistivity": '"threshold"'}
    keys = keys if nodes else {"nodes": "", "resistivity": "0.5"}
    (folder / "study.toml").write_text(STUDY.format(edges=edges, **keys))
    return folder / "study.toml"


def write_network(folder: Path, kind: str, people: int, ties: int) -> Path:
    graph = nx.relabel_nodes(nx.gnm_random_graph(people, ties, seed=0), lambda node: node + 1)
    if kind in GRAPHS:
        GRAPHS[kind](graph, folder / f"edges.{kind}")
        return write_study(folder, f"edges.{kind}")
    generator = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": list(graph), "threshold": generator.random(people).round(4)})
    nodes["caste"] = generator.choice(["obc", "scheduled_caste", "general"], people)
    nodes[[f"answer{number}" for number in range(8)]] = generator.integers(0, 5, (people, 8))
    TABLES[kind](nodes, folder / f"nodes.{kind}")
    TABLES[kind](nx.to_pandas_edgelist(graph), folder / f"edges.{kind}")
    return write_study(folder, f"edges.{kind}", f"nodes.{kind}")


def status(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(small: Path, study: Path, *, refused: bool = False) -> dict:
    """CPU seconds and the growth of resident memory, once imports and start-up are behind."""
    ej.load_study(small)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = status("VmRSS"), time.process_time()
    if refused:
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + CAP,) * 2)
    try:
        outcome = repr(ej.load_study(study).scenario)
    except ValueError as error:
        outcome = re.search(r"past the limit of [^.]*", str(error))[0]
    found = {"seconds": time.process_time() - start, "MB": (status("VmHWM") - before) / 1e6}
    if not refused:  # again, without the compilation that each new size needs once
        start = time.process_time()
        ej.load_study(study)
        found["seconds"] = time.process_time() - start
    return found | {"outcome": outcome}


def scaling(kinds: list[str], small: Path, folder: Path) -> None:
    print(f"{'':9}{'s':>8}{'10x s':>8}{'ratio':>8}{'MB':>8}{'10x MB':>8}{'ratio':>8}")
    for kind in kinds:
        first = write_network(small, kind, 10, 20)
        one, ten = (
            in_fresh_processes(
                partial(measure, first, write_network(folder, kind, times * PEOPLE, times * TIES)),
                1,
            )[0]
            for times in (1, 10)
        )
        figures = [(one[key], ten[key], ten[key] / one[key]) for key in ("seconds", "MB")]
        print(f"{kind:9}" + "".join(f"{n:8.2f}" for three in figures for n in three), flush=True)


def refusals(small: Path, folder: Path) -> None:
    def strangers() -> bytes:
        return b"source,target\n" + b"".join(b"%d,-%d\n" % (n, n) for n in range(1, 4_000_000))

    def vertices(line: bytes, before: bytes) -> bytes:
        return before + b"".join(line % n for n in range(5_000_001))

    inputs = {
        "251 MB.csv": lambda: b"1,2\n" * 62_750_000,
        "10 GB unpacked.csv.gz": lambda: gzip.compress(b"1,2\n" * 2_500_000) * 1000,
        "60 million ties.csv": lambda: b"1,2\n" * 60_000_000,
        "matrix of 10,000.csv": lambda: (b"0," * 9_999 + b"0\n") * 10_000,
        "8 million people.csv": strangers,
        "5,000,001 people.graphml": partial(vertices, b'<node id="%d"/>\n', b"<graphml><graph>"),
        "5,000,001 people.gml": partial(vertices, b"node\n[\nid %d\n]\n", b"graph\n[\n"),
        "a billion people.net": lambda: b"*Vertices 1000000000\n",
        "a billion ties.mtx": lambda: (
            b"%%MatrixMarket matrix coordinate real general\n9 9 1000000000"
        ),
    }
    first = write_network(small, "csv", 10, 20)
    for name, content in inputs.items():
        (folder / name).write_bytes(content())
        task = partial(measure, first, write_study(folder, name), refused=True)
        (found,) = in_fresh_processes(task, 1)
        print(
            f"{name:26}{found['seconds']:6.1f} s{found['MB']:6.0f} MB  {found['outcome']}",
            flush=True,
        )
        (folder / name).unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        if sys.argv[1:] == ["--limits"]:
            refusals(Path(small), Path(large))
        else:
            scaling(sys.argv[1:] or [*TABLES, *GRAPHS], Path(small), Path(large))
