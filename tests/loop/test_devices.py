"""Other numbers of devices and processes. Each needs a process of its own."""

import functools
import os
import shutil
import socket

import numpy as np
import pytest

import fastfocus
from fastfocus import blocks
from fastfocus.loop import lanes
from fastfocus.loop.lanes import split_evenly
from tests.support import assert_same_to_rounding, learners, start_tiny, tiny

# Five lanes, which four devices do not divide; one update offline and one online.
BRIEF = {"seeds": 5, "offline.steps": 1, "online.steps": 9}
FLAGS = [word for key, value in BRIEF.items() for word in (f"--{key}", value)]


def on_devices(count):
    return {"env": os.environ | {"JAX_NUM_CPU_DEVICES": str(count)}}


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def assert_close(run, reference):
    for phase in ("offline", "online"):
        ours = learners(run, phase)
        for lane, learner in learners(reference, phase).items():
            assert_same_to_rounding(ours[lane], learner)
    assert run.evaluations["seed"].tolist() == reference.evaluations["seed"].tolist()
    np.testing.assert_allclose(run.audit["footprint"], reference.audit["footprint"], rtol=1e-4)


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    out = tmp_path_factory.mktemp("one")
    finish(start_tiny(out, *FLAGS, **on_devices(1)))
    return fastfocus.Run(out)


def test_four_devices_resume_what_two_saved_in_the_warm_up(on_one_device, tmp_path):
    tiny(tmp_path, **BRIEF | {"online.steps": 5})
    ((shown, _),) = finish(start_tiny(tmp_path, *FLAGS, **on_devices(4)))
    assert "4 devices" in shown
    assert_close(fastfocus.Run(tmp_path), on_one_device)


def test_two_processes_on_loopback_and_one_that_goes_on_from_them(on_one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2]
    out = tmp_path / "run"
    leader, other = finish(
        *(start_tiny(out, *FLAGS, *cluster, "--process", n, **on_devices(2)) for n in (0, 1))
    )
    assert "in 2 processes" in leader[0] and "Device" not in other[0]
    assert_close(fastfocus.Run(out), on_one_device)
    longer = BRIEF | {"online.steps": 10}
    assert_close(
        tiny(out, **longer), tiny(shutil.copytree(on_one_device.path, tmp_path / "one"), **longer)
    )


def test_the_accelerators_plain_vmap_agrees_with_the_cpus_lane_by_lane(
    on_one_device, tmp_path, monkeypatch
):
    monkeypatch.setattr(blocks, "on_cpu", lambda: False)
    monkeypatch.setattr(lanes, "_over_lanes", functools.cache(lanes._over_lanes.__wrapped__))
    assert_close(tiny(tmp_path, **BRIEF), on_one_device)


def test_waves_hold_every_lane_once_and_never_too_many():
    for count, most, multiple in (
        np.random.default_rng(0).integers(1, [200, 40, 5], (200, 3)).tolist()
    ):
        waves = split_evenly(range(count), most, multiple)
        assert [lane for wave in waves for lane in wave] == list(range(count))
        assert max(map(len, waves)) <= most and len(waves) == -(-count // most)
