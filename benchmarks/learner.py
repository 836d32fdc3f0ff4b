"""Lane-steps per second through the trainer's own chunk."""

import dataclasses
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from measuring import Result, matrix_ceiling, show, steady_rate, wait_for_turn

import fastfocus
from fastfocus import blocks
from fastfocus.command_line import Settings, command, given_settings, learner_flags, parse
from fastfocus.config.checking import check
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import empty_rows
from fastfocus.datasets.loading import read_dataset
from fastfocus.lanes import devices
from fastfocus.scheduling.job import Job, automatic
from fastfocus.scheduling.offline import OfflinePhase
from fastfocus.scheduling.online import OnlineProgram
from fastfocus.scheduling.plan import make_plan, offline_lanes, online_lanes
from fastfocus.tasks.registry import find_task


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time pretraining or fine-tuning at steady state. Any setting of `train` can be given."""

    # Online steps include the environment's.
    phase: Literal["offline", "online"]
    # A preset or a TOML file.
    config: str
    # How long to measure for.
    seconds: float
    # Instead of timing, profile chunks of this many steps and of twice as many.
    profile: int | None
    # Print one line of JSON.
    json: bool
    settings: Settings


def prepared(config: Config) -> Job:
    """With a few generated episodes repeated to the dataset's full size."""
    task = find_task(config.generated_env)
    config = override(config, automatic(config))
    policy = "walker" if task.collector() else "random"
    path = fastfocus.generate_dataset(config.generated_env, rows=8008, policy=policy, quiet=True)
    few = read_dataset(path, task, check=False)
    rows = empty_rows(config.data.rows, few.observation_size, few.actions.shape[1])
    source = np.arange(config.data.rows) % len(few)
    np.take(few.rows, source, axis=0, out=rows, mode="clip")
    return Job(config, task).use(dataclasses.replace(few, rows=rows, last=few.last[source]))


def stepper(config: Config, phase: str) -> tuple[Callable[[int], object], Result]:
    """A function that advances the first wave that the trainer would run, and what that wave is.

    Online it counts ticks, in each of which all of a lane's environments take a step.
    """
    lanes, job = offline_lanes(config), prepared(config)
    if phase == "online":
        lanes = online_lanes(config, [dataclasses.replace(x, checkpoint=0) for x in lanes])
    plan = make_plan(job, lanes, None, {}, not blocks.on_cpu())
    wave, step = next(iter(plan.waves.values())), 0
    layout = job.layout(len(wave))
    offline = OfflinePhase(job, layout, [lane.pretraining for lane in wave])
    state: Any = offline.start()
    if phase == "online":
        online = OnlineProgram(job, layout, wave, job.rewards, job.rows.shape[0])
        state = online.init(
            state.learner, np.ones((1, config.heads), bool) if config.heads else None
        )

    def advance(count: int) -> object:
        nonlocal state, step
        metrics: object
        if phase == "offline":
            state, metrics = offline.advance(state, step, count)
        else:
            count *= config.online.envs
            state, metrics = online.steps(state, step, count)
        step += count
        return metrics

    jax.block_until_ready(state)
    return advance, {
        "lanes_at_once": len(wave),
        "physics": job.config.physics,
        "planned_device_bytes": plan.device_bytes,
    }


def measure(config: Config, phase: str, seconds: float) -> Result:
    began = time.perf_counter()
    advance, wave = stepper(config, phase)
    preparing = time.perf_counter() - began
    rate, tick = steady_rate(advance, seconds), config.online.envs if phase == "online" else 1
    return wave | {
        "device": devices.describe(),
        "peak_device_bytes": (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        "matrix_ceiling_flops": matrix_ceiling() if blocks.on_cpu() else None,
        # On an accelerator the plan compiles the program.
        "compile_seconds": rate["compile_seconds"] + preparing * (not blocks.on_cpu()),
        "lane_steps_per_second": wave["lanes_at_once"] * tick * rate["steps_per_second"],
    }


def count_transfers(config: Config, phase: str, steps: int) -> Result:
    """In a chunk of `steps` and in one twice as long. A transfer inside it would double too."""
    advance, _ = stepper(config, phase)
    for _ in range(3):
        jax.block_until_ready(advance(steps))
    wait_for_turn()
    found = dict[str, list[int]]()
    for count in (steps, 2 * steps):
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                jax.block_until_ready(advance(count))
            (file,) = Path(folder).rglob("*.xplane.pb")
            planes = jax.profiler.ProfileData.from_file(str(file)).planes
            names = [x.name for plane in planes for line in plane.lines for x in line.events]
        for kind in ("MemcpyD2H", "MemcpyH2D", "callback", "GraphLaunch"):
            found.setdefault(kind, []).append(sum(kind in name for name in names))
    return found


@command
def main(argv: list[str]) -> None:
    learner, argv = learner_flags(argv)
    arguments = parse(
        Arguments, argv, None, Arguments("offline", "paper", 4.0, None, False, Config())
    )
    changes = given_settings(arguments.settings, argv) | learner | {"online.warmup": 0}
    config = check(fastfocus.load_config(arguments.config, **changes))
    jax.config.update("jax_enable_compilation_cache", False)
    devices.prepare(Options())
    if arguments.profile:
        show(count_transfers(config, arguments.phase, arguments.profile), arguments.json)
    else:
        show(measure(config, arguments.phase, arguments.seconds), arguments.json)


if __name__ == "__main__":
    sys.exit(main())
