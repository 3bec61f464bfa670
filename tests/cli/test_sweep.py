import errno
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

import epijax as ej
from epijax.errors import InputWarning
from tests.studies_on_disk import NODES, invoke, write_study

FIVE_PARTS = "--vary=bias.factor=0.2:1:100", "--replicates=200", "--noise=0.05"


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path)


@pytest.fixture
def undisturbed(study):
    loaded = ej.load_study(study)
    grid, drawn = (
        {"bias.factor": np.linspace(0.2, 1, 100).round(12)},
        ej.Replicates(200, noise=0.05),
    )
    return ej.sweep(loaded.scenario, grid, policy=loaded.policy, steps=5, replicates=drawn)


def assert_whole(store, undisturbed):
    xr.testing.assert_equal(xr.load_dataset(store / "sweep.nc"), undisturbed)
    xr.testing.assert_equal(ej.load_sweep(store), undisturbed)


def test_shards_fill_one_store_and_reading_names_what_is_missing(study, tmp_path, undisturbed):
    store = tmp_path / "store"
    screen = invoke("sweep", study, *FIVE_PARTS, "--out", store, "--shard=2/2").stdout
    assert "numbered from 0: 0, 2, 4" in screen
    with pytest.raises(ValueError, match="lacks 3 of its 5 parts: 0, 2, 4"):
        ej.load_sweep(store)
    with pytest.warns(InputWarning, match="Their results are NaN"):
        assert ej.load_sweep(store, partial=True)["cost"].count() == 2 * 4096
    summary = json.loads(
        invoke("sweep", study, *FIVE_PARTS, "--out", store, "--shard=1/2", "--json").stdout
    )
    assert (summary["scenarios"], summary["missing_parts"]) == (20_000, [])
    assert summary["variables"][1]["most"] == undisturbed["cost"].max()
    assert_whole(store, undisturbed)


def test_a_failed_write_and_a_damaged_part_are_mended_by_a_resume(
    study, tmp_path, undisturbed, monkeypatch
):
    store, writes = tmp_path / "store", []

    def full_disk(_):
        writes.append(None)
        if len(writes) == 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    command = "sweep", study, *FIVE_PARTS, "--out", store
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left on device" in invoke(*command, exit_code=1).stderr
    sound, damaged = (store / "parts").iterdir()

    shutil.copy(sound, damaged)
    assert "from another sweep or part" in invoke(*command, exit_code=1).stderr
    whole = sound.read_bytes()
    for at in [*range(0, len(whole), 4096), len(whole) - 512]:
        damaged.write_bytes(whole[:at] + b"\x01" * 512 + whole[at + 512 :])
        with pytest.raises(ej.InputError, match=f"{damaged.name} is damaged"):
            ej.load_sweep(store)
    monkeypatch.setattr("epijax.cli.common.shows_progress", lambda: True)
    said = invoke(*command).stderr
    assert "4 of 5 parts are done" in said
    assert "It is run again" in said
    assert_whole(store, undisturbed)


@pytest.mark.slow
def test_a_killed_command_resumes(study, tmp_path, root, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    flags = "--vary=bias.factor=0.2:1:1000", "--replicates=200", "--noise=0.05"
    store, command = tmp_path / "store", [sys.executable, "-m", "epijax", "sweep", study, *flags]
    with subprocess.Popen([*command, "--out", store], cwd=root) as process:
        while not (store / "parts/1.nc").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not (store / "sweep.nc").exists()
    with monkeypatch.context() as patch:
        patch.setattr("epijax.cli.common.shows_progress", lambda: True)
        assert "Resuming" in invoke("sweep", study, *flags, "--out", store).stderr
    invoke("sweep", study, *flags, "--out", tmp_path / "calm")
    assert_whole(store, ej.load_sweep(tmp_path / "calm"))


def test_other_settings_or_data_are_not_mixed_in(study, tmp_path, monkeypatch):
    command = "sweep", study, *FIVE_PARTS, "--out", tmp_path / "store", "--shard=9/9"
    invoke(*command)
    invoke(*command, "--chunk-size=7", "--set=title=Renamed")
    for flag, key in ("--set=steps=6", "steps"), ("--metric=cost", "options.metrics"):
        assert f"{key}'" in invoke(*command, flag, exit_code=1).stderr
    with monkeypatch.context() as patch:
        patch.setattr(np.random, "default_rng", lambda _: np.random.Generator(np.random.Philox(0)))
        assert "'draws'" in invoke(*command, exit_code=1).stderr
    write_study(tmp_path, nodes=NODES.replace("0.9", "0.8"))
    assert "data'" in invoke(*command, exit_code=1).stderr


def test_a_store_of_smooth_derivatives_opens_and_is_never_mixed_with_unbiased_ones(root, tmp_path):
    sample = root / "tests/samples/v1"
    store = shutil.copytree(sample / "store", tmp_path / "store")
    flags = [f"--vary=bias.factor[{group}]=0.5,1" for group in ("gender", "income", "age")]
    flags += ["--design=paired", "--metric=cost", "--wrt=reliability"]
    command = "sweep", sample / "study.toml", *flags, "--out"
    assert "derivatives of Sigmoid" in invoke(*command, store, exit_code=1).stderr
    stored = ej.load_sweep(store)
    assert stored["cost"].values.ravel() == pytest.approx([1.377563, 1.134508])

    invoke(*command, tmp_path / "anew", "--wrt-runs=64")
    anew = ej.load_sweep(tmp_path / "anew")
    xr.testing.assert_allclose(anew["cost"], stored["cost"])
    assert anew["standard_error_d_cost_d_reliability"].dims == ("sample", "person")
    assert (anew.attrs["noise"], anew.attrs["runs"]) == (0.02, 64)


def test_each_study_file_is_a_graph(study, tmp_path):
    other = shutil.copy(study, tmp_path / "other.toml")
    flags = "--vary=bias.factor=0.2:1", "--design=sobol", "--samples=4", "--out", tmp_path / "store"
    invoke("sweep", study, other, *flags)
    found = ej.load_sweep(tmp_path / "store")
    assert (found["graph"].values.tolist(), found["cost"].shape) == (["study", "other"], (2, 4))
    other.write_text(other.read_text() + "input_weight = 2\n")
    assert "which all graphs share" in invoke("sweep", study, other, *flags, exit_code=1).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Nothing varies"),
        ("--vary=bias.factor", "needs a path"),
        ("--vary=bias.factor=0.2:1", "LOW:HIGH:COUNT"),
        ("--vary=bias.factor=0,1", "bias.factor is 0"),
        ("--vary=bias.factor=0.2:1:9 --design=sobol --samples=4", "not LOW:HIGH"),
        ("--vary=bias.factor=1 --samples=4", "goes with --design"),
        ("--vary=bias.factor=1 --shard=0/4", "from 1 to N"),
        ("--vary=bias.factor=1 --shard=", "from 1 to N"),
        ("--vary=bias.factor=0.2:1:1000000000", "at most"),
        ("--replicates=5", "goes with --draw"),
        ("--replicates=1000000000 --noise=0.1 --vary=bias.factor=0.1:1:1000", "GB of memory"),
    ],
)
def test_bad_flags_give_one_message(study, tmp_path, flags, message):
    result = invoke("sweep", study, *flags.split(), "--out", tmp_path / "out", exit_code=1)
    assert message in result.stderr
    assert (result.stdout, (tmp_path / "out").exists()) == ("", False)


def test_a_folder_with_other_files_is_left_alone(study, tmp_path):
    result = invoke("sweep", study, *FIVE_PARTS, "--out", tmp_path, exit_code=1)
    assert "not the store of a sweep" in result.stderr
