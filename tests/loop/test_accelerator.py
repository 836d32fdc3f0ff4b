"""The branches that an accelerator takes, run on the CPU."""

import dataclasses
import itertools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import fastfocus
from fastfocus import blocks, memory
from fastfocus.config.loading import override
from fastfocus.lanes import devices
from fastfocus.lanes.budget import OVERHEAD_BYTES, Budget
from fastfocus.runs.lane import Lane
from fastfocus.scheduling import sizing
from fastfocus.scheduling.job import Job, automatic
from fastfocus.scheduling.online import OnlineProgram
from fastfocus.scheduling.plan import make_plan, online_lanes
from fastfocus.tasks.registry import find_task
from fastfocus.transitions import Rewards
from tests.support import (
    SAMPLE,
    TINY,
    assert_same_to_rounding,
    finish,
    learners,
    online_state,
    start_tiny,
    two_on_loopback,
)

# Trains as on an accelerator, in a process of its own so that nothing traced for a CPU is reused.
# It prints each module that asks which kind of device it is.
AS_ACCELERATOR = """
import sys, jax
from fastfocus import blocks, train

blocks.on_cpu = lambda: bool(print("asked by", sys._getframe(1).f_globals["__name__"]))
jax.Device.memory_stats = lambda _: {"bytes_limit": 1e9}
sys.exit(train.main(sys.argv[1:]))
"""
BRIEF = ["--offline.steps", 1, "--online.steps", 9]


def start_as_accelerator(out, *arguments, **env):
    arguments = ["--config", TINY, "--dataset", SAMPLE, "--out", out, *arguments]
    return subprocess.Popen(
        [sys.executable, "-c", AS_ACCELERATOR, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | env,
    )


def assert_same_learners(ours, theirs):
    for phase in ("offline", "online"):
        for lane, learner in learners(theirs, phase).items():
            assert_same_to_rounding(learners(ours, phase)[lane], learner)
    assert ours.evaluations["seed"].tolist() == theirs.evaluations["seed"].tolist()
    np.testing.assert_allclose(ours.audit["footprint"], theirs.audit["footprint"], rtol=1e-4)


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(blocks, "on_cpu", lambda: False)
    monkeypatch.setattr(jax.Device, "memory_stats", lambda _: {"bytes_limit": 1e9})


def job_for(**changes):
    config = fastfocus.load_config(TINY, **{"physics": "mujoco"} | changes)
    return Job(override(config, automatic(config)), find_task("antmaze-umaze"))


@pytest.mark.slow
def test_chunks_with_no_branch_do_what_a_cpus_do():
    """Ticks make 0, 1 or 2 rounds, the run ends inside one, and episodes and periods end."""
    flags = ["--physics", "mujoco", "--agent.precision", "float32", "--offline.steps", 1]
    flags += ["--online.envs", 3, "--online.steps-per-update", 2, "--online.warmup", 7]
    flags += [
        "--online.steps",
        16,
        "--online.penalty",
        True,
        "--task.episode-steps",
        4,
        "--seeds",
        1,
    ]
    flags += ["--mixing", "road", "decreasing"]
    logged = start_as_accelerator("ours", *flags, JAX_LOG_COMPILES="1")
    (shown, log), _ = finish(logged, start_tiny("theirs", *flags))
    ours, theirs = fastfocus.Run("ours"), fastfocus.Run("theirs")
    assert_same_learners(ours, theirs)
    np.testing.assert_allclose(*(online_state(x).buffer.rows for x in (ours, theirs)), atol=1e-2)
    assert ours.mixing["step"].tolist() == theirs.mixing["step"].tolist() == [12, 12]
    for name in ("ratio", "share", "reward"):
        np.testing.assert_allclose(ours.mixing[name], theirs.mixing[name], atol=1e-3)
    assert "on each device" in shown
    # The planner's programs are those that training runs.
    assert log.count("Finished XLA compilation of jit(OfflineLoop_chunk)") == 1
    assert log.count("Finished XLA compilation of jit(OnlineLoop_chunk)") == 3


@pytest.mark.slow
def test_mjx_on_an_accelerators_branches_agrees_with_a_cpus():
    flags = [*BRIEF, "--physics", "mjx", "--agent.precision", "float32"]
    (shown, _), _ = finish(start_as_accelerator("ours", *flags), start_tiny("theirs", *flags))
    assert_same_learners(fastfocus.Run("ours"), fastfocus.Run("theirs"))
    for module in (
        "physics.mjx_engine",
        "physics.solver",
        "agents.ensemble",
        "loop.online",
        "scheduling.plan",
    ):
        assert f"asked by fastfocus.{module}\n" in shown


@pytest.mark.slow
def test_its_defaults_in_two_processes_on_loopback_and_a_cpu_that_goes_on_from_them():
    flags = [*BRIEF, *two_on_loopback(), "--process"]
    finish(*(start_as_accelerator("run", *flags, n, JAX_NUM_CPU_DEVICES="1") for n in (0, 1)))
    run = fastfocus.Run("run")
    assert (run.config.physics, run.config.agent.precision) == ("mjx", "float16")
    assert set(run.training["health"]) == {"ok"} and set(run.training["seed"]) == {0, 1}
    ((shown, _),) = finish(start_tiny("run", *BRIEF))
    assert "in float16" in shown and "nothing is redone" in shown


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"mixing": ["road", "none"]}, {"mixing": "balanced"}])
def test_nothing_in_a_step_waits_for_a_value(accelerator, changes):
    """Its one loop of unknown length is the chunk's. A branch on a constant is none."""
    job = job_for(**changes, online={"penalty": True})
    (lane, *_), layout = online_lanes(job.config, [Lane(0, 0)]), job.layout(1)
    text = sizing.Sizer(job, None).chunk(lane, layout).compile().as_text()
    loops = [line for line in text.splitlines() if " while(" in line]
    assert sum("known_trip_count" not in line for line in loops) == 1
    assert " conditional(" not in text


def test_stretches_cover_the_steps_and_make_each_round_once(accelerator):
    job, random = job_for(), np.random.default_rng(0)
    template = OnlineProgram(
        job, job.layout(1), [Lane(0, 0, "all", "road")], Rewards(1, 0, 0), 1
    ).loop
    for envs, every, warmup, *cuts in random.integers(1, [9, 9, 30, 40, 40, 40], (200, 6)).tolist():
        online = dataclasses.replace(
            template.online, envs=envs, steps_per_update=every, warmup=warmup
        )
        tuning, step, rounds = dataclasses.replace(template, online=online), 0, 0
        for first, end in itertools.pairwise([0, *itertools.accumulate(cuts)]):
            for program, start, count in tuning.stretches(first, end - first):
                assert start == step and count > 0
                step += count
                rounds += program.rounds * ((step - 1) // envs - start // envs + 1)
            assert step == end and rounds == max(end // envs * envs - warmup, 0) // every


def test_sixteen_bits_are_the_default_only_with_layer_norm(accelerator):
    assert job_for().config.agent.precision == "float16"
    assert job_for(agent={"layer_norm": False}).config.agent.precision == "float32"


def test_cuda_graphs_are_asked_for_unless_the_user_has_spoken(accelerator, monkeypatch):
    assert "WHILE" in devices.compiler_options()["xla_gpu_enable_command_buffer"]
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")
    assert devices.compiler_options() == {}


@pytest.mark.parametrize(
    ("stats", "asked", "free"),
    [({"bytes_limit": 6e10}, None, 6e10), ({"bytes_limit": 6e10}, 80, 6e10), (None, 2, 2e9)],
)
def test_its_budget_is_its_pool(accelerator, monkeypatch, stats, asked, free):
    monkeypatch.setattr(jax.Device, "memory_stats", lambda _: stats)
    assert Budget(asked).free_bytes(1e9) == free - 1e9


@pytest.mark.slow
def test_waves_are_sized_by_the_compiled_program_and_by_the_host(accelerator, monkeypatch):
    job, lanes = job_for(data={"rows": 1000}), [Lane(seed) for seed in range(24)]
    sizer = sizing.Sizer(job, None)

    def widths():
        return list(map(len, make_plan(job, lanes, None, {}, measure=True).waves.values()))

    # As if each lane of the program took 200 MB, far more than the estimate.
    def two_hundred_each(compiled):
        return sizer.data_bytes + 2e8 * jax.tree.leaves(compiled.args_info)[0].shape[0] / 2

    assert widths() == [24]
    with monkeypatch.context() as patch:
        patch.setattr(sizing, "program_bytes", two_hundred_each)
        assert widths() == [8, 8, 8]
    used, each = OVERHEAD_BYTES + sizer.data_bytes, sizer.estimated(lanes[0]).host
    monkeypatch.setattr(memory, "host_bytes", lambda: (used + 6.5 * each) / 0.85)
    assert widths() == [6] * 4
    monkeypatch.setattr(memory, "host_bytes", lambda: (used + 0.5 * each) / 0.85)
    with pytest.raises(fastfocus.InputError, match="the host's memory"):
        widths()
