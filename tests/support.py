"""Small settings and helpers that many tests share."""

import subprocess
import sys
from pathlib import Path

import h5py
import jax
import numpy as np

import fastfocus
from fastfocus.runs import snapshots
from fastfocus.runs.tables import COLUMNS
from fastfocus.study.bench import Bench

DATA = Path(__file__).parent / "data"
SAMPLE = DATA / "umaze_sample.hdf5"
WSRL = DATA / "wsrl" / "checkpoint_3000"
TINY = DATA / "tiny.toml"


def tiny(out, **changes):
    return fastfocus.train_run(TINY, **{"dataset": SAMPLE, "out": out, "quiet": True} | changes)


def command_line(name, *arguments):
    return [sys.executable, "-m", f"fastfocus.{name}", *map(str, arguments)]


def start_tiny(out, *arguments, **options):
    line = command_line("train", "--config", TINY, "--dataset", SAMPLE, "--out", out, *arguments)
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def learners(run, phase):
    """Each lane's latest learner, as a list of arrays."""
    latest = {each.lane: each for each in snapshots.of_run(run, phase)}
    stacked = snapshots.load(list(latest.values()), Bench(run.config, run.manifest.task).template)
    return {lane: [x[row] for x in jax.tree.leaves(stacked)] for row, lane in enumerate(latest)}


def assert_same_bits(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(a, b)


def assert_same_to_rounding(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-4 * np.abs(b).max())


def assert_same_run(ours, theirs):
    for name in COLUMNS:
        assert ours.table(name).path.read_text() == theirs.table(name).path.read_text(), name
    for phase in ("offline", "online"):
        a, b = learners(ours, phase), learners(theirs, phase)
        assert a.keys() == b.keys()
        for lane in a:
            assert_same_bits(a[lane], b[lane])


def sample_columns():
    with h5py.File(SAMPLE) as file:
        return {key: file[key][()] for key in file if key != "infos"}


def write_hdf5(path, columns, **options):
    with h5py.File(path, "w") as file:
        for key, column in columns.items():
            file.create_dataset(key, data=column, **options)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
