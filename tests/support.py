"""Small settings and helpers that many tests share."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest

import fastfocus
from fastfocus.files import CONFIGS, ENVS
from fastfocus.runs import checkpoints, snapshots
from fastfocus.runs.migration import upgrade_resume_point
from fastfocus.runs.tables import COLUMNS
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.online import OnlineProgram
from fastfocus.scheduling.stopping import Stopper
from fastfocus.transitions import Batch, Rewards

DATA = Path(__file__).parent / "data"
SAMPLE = DATA / "umaze_sample.hdf5"
WSRL = DATA / "wsrl" / "checkpoint_3000"
TINY = DATA / "tiny.toml"
# A process that takes this long has hung. On a slow, busy machine a sound one can take 300.
HUNG_SECONDS = 900


def tiny(out, **changes):
    return fastfocus.train_run(TINY, **{"dataset": SAMPLE, "out": out, "quiet": True} | changes)


def command_line(name, *arguments):
    return [sys.executable, "-m", f"fastfocus.{name}", *map(str, arguments)]


def start_tiny(out, *arguments, **options):
    line = command_line("train", "--config", TINY, "--dataset", SAMPLE, "--out", out, *arguments)
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def two_on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2]


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=HUNG_SECONDS) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def learners(run, phase):
    """Each lane's latest learner, as a list of arrays."""
    latest = {each.lane: each for each in snapshots.of_run(run, phase)}
    stacked = snapshots.load(list(latest.values()), Job(run.config, run.manifest.task).template)
    return {lane: [x[row] for x in jax.tree.leaves(stacked)] for row, lane in enumerate(latest)}


def online_state(run):
    """The last resume point of the first online wave."""
    name, lanes = next(each for each in run.manifest.waves.items() if each[1][0].phase == "online")
    job = Job(run.config, run.manifest.task)
    return checkpoints.restore(
        run.resume_points(name)[run.config.online.steps],
        OnlineProgram(job, job.layout(1), lanes, Rewards(1, 0, 0), 1).template,
        upgrade=upgrade_resume_point,
    )


def replay_of(run):
    state = online_state(run)
    return Batch.unpack(state.buffer.rows, state.env.observation.shape[-1])


def stop_at_check(monkeypatch, number, sent=signal.SIGTERM):
    """Sends this process a real signal just before its `number`th look at the stop flag."""
    looks, check = itertools.count(1), Stopper.check

    def signalled(self, *arguments):
        if next(looks) == number:
            signal.raise_signal(sent)
        check(self, *arguments)

    monkeypatch.setattr(Stopper, "check", signalled)


def run_with_stops(out, every, **changes):
    """Stops and resumes until the run is done. Returns it, and the steps that it resumed from."""
    points = set()
    for sent in itertools.islice(
        itertools.cycle([signal.SIGTERM, signal.SIGUSR1, signal.SIGINT]), 50
    ):
        with pytest.MonkeyPatch.context() as patch:
            stop_at_check(patch, every, sent)
            try:
                return tiny(out, **changes), points
            except fastfocus.Stopped as stop:
                assert sent.name in str(stop)
        points |= {
            (path.parent.name, int(path.name)) for path in out.glob("checkpoints/resume/*/*")
        }
    raise AssertionError("The run makes no progress.")


def assert_same_bits(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(a, b)


def assert_same_to_rounding(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-4 * np.abs(b).max())


def assert_same_run(ours, theirs, ended_at=None):
    """If ours once `ended_at` an online step, it also has the rows that it logged for ending."""
    for name in COLUMNS:
        lines, expected = (run.table(name).path.read_text().splitlines() for run in (ours, theirs))
        if ended_at and name in ("evaluations", "paths", "training"):
            ending = [x for x in lines if x.split(",")[0:7:6] == ["online", str(ended_at)]]
            assert ending or (name == "paths" and len(lines) == 1)
            lines = [line for line in lines if line in expected or line not in ending]
        assert lines == expected, name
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


def minari_dataset(folder, episodes, env, **options):
    """Written by Minari itself, from dicts of observations, actions, rewards and terminals."""
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers = [
        EpisodeBuffer(
            **{key: each[key] for key in ("observations", "actions", "rewards")},
            terminations=each["terminals"],
            truncations=(np.arange(len(each["rewards"]))[::-1] == 0) & ~each["terminals"],
        )
        for each in episodes
    ]
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        minari.create_dataset_from_buffers("made-v0", buffers, env=env, **options)
    return folder / "made-v0"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edited_package(file, old, new):
    """The environment for a process that imports a copy of fastfocus with one edit."""
    package = shutil.copytree(Path(fastfocus.__file__).parent, Path("edited", "fastfocus"))
    for folder in (ENVS, CONFIGS):
        shutil.copytree(folder, package / folder.name, dirs_exist_ok=True)
    text = (package / file).read_text()
    assert text.count(old) == 1
    (package / file).write_text(text.replace(old, new))
    return os.environ | {"PYTHONPATH": str(package.parent.resolve())}
