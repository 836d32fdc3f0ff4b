"""Other numbers of devices and processes. Each needs a process of its own."""

import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

import fastfocus
from fastfocus import memory
from fastfocus.lanes import devices
from fastfocus.lanes.layout import split_evenly
from tests.support import (
    assert_same_to_rounding,
    finish,
    learners,
    start_tiny,
    tiny,
    two_on_loopback,
)

# Five lanes, which four devices do not divide; one update offline and one online.
BRIEF = {"seeds": 5, "offline.steps": 1, "online.steps": 9}
FLAGS = [word for key, value in BRIEF.items() for word in (f"--{key}", value)]


def on_devices(count, **variables):
    return {"env": os.environ | {"JAX_NUM_CPU_DEVICES": str(count)} | variables}


def assert_close(run, reference, ended_at=None):
    for phase in ("offline", "online"):
        ours = learners(run, phase)
        for lane, learner in learners(reference, phase).items():
            assert_same_to_rounding(ours[lane], learner)
    table = run.evaluations
    assert (
        table["seed"][table["step"] != ended_at].tolist() == reference.evaluations["seed"].tolist()
    )
    np.testing.assert_allclose(run.audit["footprint"], reference.audit["footprint"], rtol=1e-4)


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    """It is compiled as a user's run is, without the tests' flags."""
    out = tmp_path_factory.mktemp("one")
    finish(start_tiny(out, *FLAGS, **on_devices(1, XLA_FLAGS="")))
    return fastfocus.Run(out)


@pytest.mark.slow
def test_four_devices_resume_what_two_saved_in_the_warm_up(on_one_device, tmp_path):
    tiny(tmp_path, **BRIEF | {"online.steps": 5})
    ((shown, _),) = finish(start_tiny(tmp_path, *FLAGS, **on_devices(4)))
    assert "4 devices" in shown
    assert_close(fastfocus.Run(tmp_path), on_one_device, ended_at=5)


@pytest.mark.slow
def test_two_processes_on_loopback_and_one_that_goes_on_from_them(on_one_device, tmp_path):
    cluster, out = two_on_loopback(), tmp_path / "run"
    leader, other = finish(
        *(start_tiny(out, *FLAGS, *cluster, "--process", n, **on_devices(2)) for n in (0, 1))
    )
    assert "in 2 processes" in leader[0] and "Device" not in other[0]
    assert_close(fastfocus.Run(out), on_one_device)
    longer = BRIEF | {"online.steps": 10}
    assert_close(
        tiny(out, **longer), tiny(shutil.copytree(on_one_device.path, tmp_path / "one"), **longer)
    )


def test_waves_hold_every_lane_once_and_never_too_many():
    for count, most, multiple in (
        np.random.default_rng(0).integers(1, [200, 40, 5], (200, 3)).tolist()
    ):
        waves = split_evenly(range(count), most, multiple)
        assert [lane for wave in waves for lane in wave] == list(range(count))
        assert max(map(len, waves)) <= most and len(waves) == -(-count // most)


@pytest.mark.parametrize(
    ("host", "address", "bound"),
    [
        ("node1", "127.0.1.1", "0.0.0.0"),
        ("node1", "10.0.0.5", "node1"),
        ("localhost", "127.0.0.1", "localhost"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
    ],
)
def test_the_coordinator_listens_where_others_can_reach_it(monkeypatch, host, address, bound):
    monkeypatch.setattr(socket, "gethostbyname", lambda _: address)
    assert devices.bind_address(f"{host}:7777") == f"{bound}:7777"


@pytest.mark.slow
def test_the_cpu_stays_available_for_callbacks():
    script = "import jax; from fastfocus.lanes import devices; devices.prepare(devices.Options())"
    line = [sys.executable, "-c", f"{script}; print(jax.config.jax_platforms)"]
    shown = subprocess.check_output(line, env=os.environ | {"JAX_PLATFORMS": "cuda"}, text=True)
    assert shown.split() == ["cuda,cpu"]


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("3:cpu:/x\n2:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_control_groups_limit_counts(tmp_path, groups, file):
    for name, text in (("proc/self/cgroup", groups), (f"sys/fs/cgroup/{file}", "12345")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.host_bytes(tmp_path) == 12345
