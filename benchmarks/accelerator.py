"""Compiles the trainer's programs for an H100, with no GPU, and counts what they would do.

It needs XLA's GPU compiler, at jaxlib's version:

    pip install --no-deps --target cuda jax-cuda12-{plugin,pjrt}==VERSION nvidia-cuda-nvcc-cu12
    PYTHONPATH=cuda python benchmarks/accelerator.py --phase online --config paper --seeds 16
"""

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from hlo_counts import Program, outside_graphs
from jax.experimental import topologies
from measuring import Result, show

import fastfocus
from fastfocus import blocks
from fastfocus.agents.model import Knobs, Model
from fastfocus.command_line import Settings, command, given_settings, learner_flags, parse
from fastfocus.config.checking import check
from fastfocus.config.loading import override
from fastfocus.config.settings import Config
from fastfocus.errors import InputError
from fastfocus.focus.footprints import GROUPS, calibration_rows
from fastfocus.lanes.layout import Layout
from fastfocus.loop.audit import AuditLoop
from fastfocus.runs.lane import Lane
from fastfocus.scheduling.evaluation import Evaluator
from fastfocus.scheduling.job import Job, automatic
from fastfocus.scheduling.online import Group
from fastfocus.scheduling.plan import online_lanes
from fastfocus.scheduling.sizing import Sizer, program_bytes
from fastfocus.tasks.registry import find_task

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
    # A step of evaluation is one of every episode, and a step of the audit is 512 rows.
    phase: Literal["offline", "online", "evaluation", "audit"]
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


def _model(job: Job) -> Model:
    return Model(job.learner, job.template, Knobs.of(job.config)).without_moments()


def _evaluation(job: Job, layout: Layout) -> Any:
    loop = Evaluator(job).loop(layout, job.config.evaluation.episodes)
    episodes = jax.eval_shape(loop.start, _STEP, _STEP, np.True_, _STEP)
    own = layout.shapes((episodes, _model(job)))
    program: Any = layout.compile(loop.chunk, 2, donate=True)
    return program.lower(*own, _STEP, _STEP)


def _audit(job: Job, layout: Layout, dataset: Any) -> Any:
    config = job.config
    own = layout.shapes((np.zeros((3, config.heads, GROUPS), "f4"), _model(job)))
    program: Any = layout.compile(AuditLoop(config.focus.definition).chunk, 2)
    rows = calibration_rows(len(dataset), config.focus.samples)
    return program.lower(*own, dataset, rows, _STEP, _STEP)


def _lanes(config: Config, phase: str) -> list[Lane]:
    """Those that share the phase's first program."""
    if phase != "online":
        return [Lane(seed) for seed in config.seed_list]
    lanes = online_lanes(config, [Lane(seed, 0) for seed in config.seed_list])
    return [lane for lane in lanes if Group.of(lane) == Group.of(lanes[0])]


def _compiled(lowered: Any) -> tuple[Any, int]:
    """Also how many things the host launches to run it. A CUDA graph is one, loops included."""
    with tempfile.TemporaryDirectory() as folder:
        compiled = lowered.compile({"xla_dump_to": folder, "xla_dump_hlo_as_text": True})
        # The later of the two lists is there only if some graph was made.
        listed = max(Path(folder).glob("*.thunk_sequence*.txt"), key=lambda path: len(path.name))
        return compiled, outside_graphs(listed.read_text())


def count(config: Config, phase: str, hlo: Path | None) -> Result:
    blocks.on_cpu = lambda: False
    task, lanes = find_task(config.generated_env), _lanes(config, phase)
    job = Job(override(config, automatic(config)), task)
    config = job.config
    layout, sizer = Layout.of(len(lanes), _h100()), Sizer(job, None)
    dataset = sizer.dataset(layout).rows
    if phase == "evaluation":
        lowered = _evaluation(job, layout)
    elif phase == "audit":
        lowered = _audit(job, layout, dataset)
    else:
        lowered = sizer.chunk(lanes[0], layout)
    compiled, launches = _compiled(lowered)
    text = compiled.as_text()
    if hlo:
        hlo.write_text(text)
    step = Program(text, [dataset.shape, (config.online.steps, dataset.shape[1])]).step()
    result = {"lanes": len(lanes), "precision": config.agent.number_type} | vars(step)
    result["launches_for_a_chunk"] = launches
    result["gigabytes_moved_for_each_lane"] = step.bytes / len(lanes) / 1e9
    result["memory_gigabytes"] = program_bytes(compiled) / 1e9
    if phase in ("offline", "online"):
        each = sizer.from_compiled(lanes[0], layout, compiled)
        result["planned_gigabytes"] = (sizer.data_bytes + len(lanes) * each.device) / 1e9
    return result


@command
def main(argv: list[str]) -> None:
    learner, argv = learner_flags(argv)
    arguments = parse(Arguments, argv, None, Arguments("offline", "paper", None, False, Config()))
    config = check(
        fastfocus.load_config(
            arguments.config, **given_settings(arguments.settings, argv) | learner
        )
    )
    jax.config.update("jax_platforms", "cpu")
    show(count(config, arguments.phase, arguments.hlo), arguments.json)


if __name__ == "__main__":
    sys.exit(main())
