"""What every job builds from a config and a task: environment, learner, layout and data."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from fastfocus import blocks, memory
from fastfocus.agents.learner import Learner
from fastfocus.agents.networks import Scaling
from fastfocus.agents.registry import make_algorithm
from fastfocus.config.loading import flatten
from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.loop import devices
from fastfocus.loop.lanes import Layout, SharedRows, split_evenly
from fastfocus.runs.snapshots import Snapshot
from fastfocus.sim.antmaze import resolve_physics
from fastfocus.sim.interface import Env
from fastfocus.sim.tasks import GymTask, MazeTask, Task, build_env
from fastfocus.transitions import Rewards

_ACTION_LIMIT = 0.99999
# What Python, JAX and the compiled programs take on the host.
OVERHEAD_BYTES = 1.2e9
_HOST_SHARE = 0.85
# A CPU device runs its lanes one after another, so a wider wave would only hold more memory.
_CPU_LANES_PER_DEVICE = 16
_CPU_WAVE_BYTES = 2.5e9
# Each wave costs some saves, which past this many would outweigh the work of small lanes.
_CPU_WAVES = 100
# Measured on Hopper.
_GYM_ENVIRONMENT_BYTES = 1_200_000


def automatic(config: Config) -> dict[str, str]:
    """What each setting that is `auto` comes to on this device."""
    sixteen_bits = config.agent.layer_norm and not blocks.on_cpu()
    values = {
        "physics": resolve_physics("auto"),
        "agent.precision": "float16" if sixteen_bits else "float32",
    }
    return {name: x for name, x in values.items() if flatten(config)[name] == "auto"}


def size_of(tree: Any) -> int:
    return sum(
        int(np.prod(leaf.shape, dtype=object)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


@dataclasses.dataclass(frozen=True)
class LaneBytes:
    # While it runs. On a CPU this is all that it needs.
    device: float
    # What a checkpoint holds of it.
    state: float
    # Its environments, if they are on the host.
    environments: float = 0

    @property
    def host(self) -> float:
        """Beside an accelerator: a restore reads the whole wave, and copies it to the devices."""
        return 2 * self.state + self.environments


@dataclasses.dataclass(frozen=True)
class TrainingData:
    rows: SharedRows
    rewards: Rewards
    scaling: Scaling


class Bench:
    def __init__(self, config: Config, task: Task, gigabytes: float | None = None) -> None:
        self.config, self.task, self._gigabytes = config, task, gigabytes
        self.env = build_env(task, config.task, config.physics)
        self.algorithm = make_algorithm(config, self.env.observation_size, self.env.action_size)
        self.networks = self.algorithm.networks

    @functools.cached_property
    def template(self) -> Learner:
        """The shapes of one lane's learner."""
        vector = jax.ShapeDtypeStruct((self.env.observation_size,), np.float32)
        return jax.eval_shape(self.algorithm.init, jax.random.key(0), Scaling(vector, vector))  # type: ignore[arg-type]

    def layout(self, lanes: int) -> Layout:
        return Layout.of(lanes, jax.devices())

    def env_for(self, layout: Layout) -> Env:
        """With the C engine's threads divided among the devices that call it."""
        if isinstance(self.task, GymTask):
            return self.env
        threads = max(blocks.cores() // len(layout.mesh.local_devices), 1)
        return build_env(self.task, self.config.task, self.config.physics, threads)

    def free_bytes(self, data_bytes: float) -> float:
        """What is left for lanes, on the host or on each accelerator."""
        asked = self._gigabytes and self._gigabytes * 1e9
        if blocks.on_cpu():
            total, used = asked or _HOST_SHARE * memory.host_bytes(), OVERHEAD_BYTES + data_bytes
        else:
            # The limit is that of XLA's pool, which already leaves part of the card to others.
            pool = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
            if not (pool or asked):
                raise InputError("This device does not say how much memory it has. Give --memory.")
            total, used = min(filter(None, (pool, asked))), data_bytes
        memory.require("The program with its dataset", used, total, "Use less data or more memory.")
        return -devices.largest(used - total)[0]

    def wave_size(
        self, what: str, lanes: int, each: LaneBytes, data_bytes: float, least: int = 1
    ) -> int:
        """How many of `lanes` to run at once. It is an error if `least` do not fit."""
        free, count, lane_bytes = self.free_bytes(data_bytes), jax.device_count(), each.device
        memories = jax.process_count() if blocks.on_cpu() else count
        needed = lane_bytes * -(-least // memories)
        memory.require(what, needed, free, "Make it smaller, or use more memory.")
        fit = int(free // lane_bytes) * memories
        if not blocks.on_cpu():
            free = _HOST_SHARE * memory.host_bytes() - OVERHEAD_BYTES - data_bytes
            free = -devices.largest(-free)[0]
            advice = "That is the host's memory, through which checkpoints pass. Use more of it."
            memory.require(what, each.host * least, max(free, 0), advice)
            return min(fit, int(free // each.host))
        most = max(_CPU_LANES_PER_DEVICE, lanes // (_CPU_WAVES * count))
        worthwhile = max(min(most, int(_CPU_WAVE_BYTES / count // lane_bytes)), 1)
        return min(fit // count * count or fit, worthwhile * count)

    def snapshot_waves(
        self, snapshots: Sequence[Snapshot], lane_bytes: float, data_bytes: float = 0
    ) -> Iterator[tuple[Layout, Sequence[Snapshot]]]:
        """As many at once as fit, in one layout so that their program compiles once."""
        each = LaneBytes(lane_bytes, size_of(self.template))
        most = self.wave_size("One checkpoint", len(snapshots), each, data_bytes)
        waves = split_evenly(snapshots, most, jax.device_count())
        for wave in waves:
            yield self.layout(len(waves[0])), wave

    def episode_bytes(self) -> int:
        """An estimate, for one episode that is being played."""
        if isinstance(self.task, GymTask):
            return _GYM_ENVIRONMENT_BYTES
        return 50_000 + 64 * self.env.episode_steps

    def release_episodes(self) -> None:
        """Gives up any that are being played on the host."""
        if isinstance(self.task, GymTask):
            self.env.release()  # type: ignore[attr-defined]

    def rewards(self, data: Dataset | None) -> Rewards:
        """With no data yet, those that the data to be generated will most likely have."""
        task, discount = self.config.task, self.config.agent.discount
        if data is None:
            in_maze = isinstance(self.task, MazeTask)
            idle = 0.0 if in_maze else None
            return Rewards(task.reward_scale, task.reward_bias, discount, idle, in_maze)
        spread = float(np.ptp(data.episode_returns())) if task.reward_by_returns else 1
        if not spread:
            raise InputError("task.reward_by_returns needs episodes whose returns differ.")
        return data.transform(task.reward_scale / spread, task.reward_bias, discount)

    def take_data(self, data: Dataset) -> TrainingData:
        """Turns `data` into what learners see, in place so that it is held once."""
        config, columns, rewards = self.config, data.columns, self.rewards(data)
        known = data.disorder is None
        columns.returns[:] = (
            data.returns(rewards.scale, rewards.bias, rewards.discount) if known else -np.inf
        )
        columns.rewards[:] = rewards(data.rewards)
        columns.offline[:] = 1
        if isinstance(self.task, GymTask):
            centre, radius = self.env.centre, self.env.radius  # type: ignore[attr-defined]
            columns.actions[:] = (data.actions - centre) / np.where(radius > 0, radius, 1)
        np.clip(data.actions, -_ACTION_LIMIT, _ACTION_LIMIT, out=data.actions)
        mean, std = np.zeros(data.observation_size), np.ones(data.observation_size)
        if config.agent.standardize:
            mean = data.observations.mean(0, dtype=np.float64)
            squares = np.einsum("ij,ij->j", data.observations, data.observations, dtype=np.float64)
            std = np.sqrt(np.maximum(squares / len(data) - mean**2, 0)) + 1e-3
        scaling = Scaling(mean.astype(np.float32), std.astype(np.float32))  # type: ignore[arg-type]
        return TrainingData(SharedRows(data.rows, data.last), rewards, scaling)
