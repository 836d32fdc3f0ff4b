"""Compiles the trainer's programs for an H100, with no GPU, and counts what they would do.

It needs XLA's GPU compiler, at jaxlib's version:

    pip install --no-deps --target cuda jax-cuda12-{plugin,pjrt}==VERSION nvidia-cuda-nvcc-cu12
    PYTHONPATH=cuda python benchmarks/accelerator.py --phase online --config paper --seeds 16
"""

import dataclasses
import sys
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from hlo_counts import Program
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec
from measuring import Result, show

import fastfocus
from fastfocus import blocks
from fastfocus.agents.learner import Knobs
from fastfocus.command_line import Settings, command, given_settings, parse
from fastfocus.config.checking import check
from fastfocus.config.loading import override
from fastfocus.config.settings import Config
from fastfocus.errors import InputError
from fastfocus.loop.lanes import Layout
from fastfocus.loop.offline import Pretraining
from fastfocus.replay.buffer import Buffer
from fastfocus.sim.tasks import MazeTask, find_task
from fastfocus.study.bench import Bench
from fastfocus.study.finetuning import Group, build, state_template, variant_of
from fastfocus.study.plan import online_lanes
from fastfocus.transitions import Rewards, row_width

# An H100 SXM with 80 GB, in the form of XLA's GpuTargetConfigProto.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  driver_version: "13.0.0" runtime_version: "12.8.0"
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
_STEP = np.int32(0)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Count the kernels, waits, bytes and memory of one step on an H100. Nothing is run.

    Any setting of `train` can be given. All the lanes are taken to be one wave.
    """

    # An online step is one of each of a lane's environments, with the updates that fall due.
    phase: Literal["offline", "online"]
    # A preset or a TOML file.
    config: str
    # Write the optimised program's text here.
    hlo: Path | None
    # Print one line of JSON.
    json: bool
    settings: Settings


def _h100() -> list[Any]:
    try:
        return topologies.get_topology_desc(
            platform="cuda", target_config=_H100, topology="1x1x1"
        ).devices
    except RuntimeError as error:
        raise InputError(f"XLA's GPU compiler is missing ({error}).\n{__doc__}") from None


def _chunk(bench: Bench, phase: str) -> tuple[Any, int, tuple[Any, ...], tuple[Any, ...]]:
    """The chunk's owner, its number of lanes, one lane's arguments, and those that they share."""
    config, env = bench.config, bench.env
    rows, width = config.data.rows, row_width(env.observation_size, env.action_size)
    dataset = jax.eval_shape(lambda: Buffer.empty(rows, width))
    if phase == "offline":
        own = bench.template, _STEP, Knobs.of(config), _STEP
        return (
            Pretraining(bench.algorithm, config.offline.batch_size),
            config.seeds,
            own,
            (_STEP, dataset),
        )
    lanes = online_lanes(config, [(seed, 0) for seed in config.seed_list])
    lanes = [lane for lane in lanes if Group.of(lane) == Group.of(lanes[0])]
    maze, task = isinstance(bench.task, MazeTask), config.task
    idle = 0.0 if maze else None
    rewards = Rewards(task.reward_scale, task.reward_bias, config.agent.discount, idle, maze)
    tuning = build(bench, env, rewards, rows, Group.of(lanes[0]))
    state = state_template(bench, tuning, lanes[0])
    return (
        tuning,
        len(lanes),
        (state, variant_of(lanes[0], config, tuning.mixer)),
        (_STEP, _STEP, dataset),
    )


def count(config: Config, phase: str, hlo: Path | None) -> Result:
    blocks.on_cpu = lambda: False
    config = override(config, {"physics": "mjx"}) if config.physics == "auto" else config
    owner, lanes, own, shared = _chunk(Bench(config, find_task(config.generated_env)), phase)
    layout = Layout.of(lanes, _h100())

    def placed(tree: Any, *lane_axis: int) -> Any:
        sharding = NamedSharding(
            layout.mesh, PartitionSpec(*layout.mesh.axis_names[: len(lane_axis)])
        )
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((*lane_axis, *x.shape), x.dtype, sharding=sharding), tree
        )

    program = layout.map(owner, "chunk", len(own), donate=True)
    compiled = program.lower(*placed(own, layout.width), *placed(shared)).compile()
    text, memory = compiled.as_text(), compiled.memory_analysis()
    if hlo:
        hlo.write_text(text)
    step = Program(text).step()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return (
        {"lanes": lanes}
        | vars(step)
        | {
            "gigabytes_moved_for_each_lane": step.bytes / lanes / 1e9,
            "memory_gigabytes": (held + memory.temp_size_in_bytes) / 1e9,
        }
    )


@command
def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, None, Arguments("offline", "paper", None, False, Config()))
    config = check(
        fastfocus.load_config(arguments.config, **given_settings(arguments.settings, argv))
    )
    jax.config.update("jax_platforms", "cpu")
    show(count(config, arguments.phase, arguments.hlo), arguments.json)


if __name__ == "__main__":
    sys.exit(main())
