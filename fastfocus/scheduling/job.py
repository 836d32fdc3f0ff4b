"""The context that every part of a job works in."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import jax

from fastfocus import blocks
from fastfocus.agents.interface import LearnerState
from fastfocus.agents.model import Knobs, Model, state_shapes
from fastfocus.agents.registry import make_learner
from fastfocus.config.loading import flatten
from fastfocus.config.options import Options
from fastfocus.config.settings import Config
from fastfocus.config.variants import at_point
from fastfocus.datasets import preparing
from fastfocus.datasets.dataset import Dataset
from fastfocus.lanes import devices
from fastfocus.lanes.budget import Budget, LaneBytes, size_of
from fastfocus.lanes.layout import Layout, SharedRows, split_evenly, stack
from fastfocus.lanes.processes import is_leader
from fastfocus.physics.engines import resolve_physics
from fastfocus.reporting.display import Display
from fastfocus.runs import snapshots
from fastfocus.runs.checkpoints import Saver
from fastfocus.runs.folder import Run
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import Row
from fastfocus.runs.trackers import LOGGED, Tracker
from fastfocus.scheduling.stopping import Stopper
from fastfocus.tasks.environment import Env
from fastfocus.tasks.interface import Task
from fastfocus.transitions import Rewards, Scaling


@dataclasses.dataclass(frozen=True)
class Controls:
    """The part of a job's context that exists before its settings are known."""

    options: Options = Options()
    stopper: Stopper = dataclasses.field(default_factory=Stopper)
    display: Display = dataclasses.field(default_factory=lambda: Display(quiet=True))


@contextlib.contextmanager
def controlled(options: Options) -> Iterator[Controls]:
    """Within it, JAX is set up and signals ask for an orderly stop."""
    stopper = Stopper(options.seconds(), not options.coordinator)
    devices.prepare(options)
    with stopper.listening():
        yield Controls(options, stopper, Display(options.quiet or not is_leader()))


def automatic(config: Config) -> dict[str, str]:
    """What each setting that is `auto` comes to on this device."""
    values = {f"agent.{name}": x for name, x in config.agent.automatic(blocks.on_cpu()).items()}
    values["physics"] = resolve_physics("auto")
    return {name: x for name, x in values.items() if flatten(config)[name] == "auto"}


def knobs_of(config: Config, lane: Lane) -> Knobs:
    knobs, online = Knobs.of(at_point(config, f"{lane.offline_sweep} {lane.sweep}")), config.online
    factors = {
        "agent.actor_rate": online.actor_rate_factor,
        "agent.critic_rate": online.critic_rate_factor,
        "agent.target_entropy": online.target_entropy_factor,
    }
    return knobs.times(factors) if lane.phase == "online" else knobs


class Job:
    # Set by `use`, in a job that has data.
    rows: SharedRows
    rewards: Rewards
    scaling: Scaling
    # Set in a job that writes a run folder.
    run: Run

    def __init__(self, config: Config, task: Task, controls: Controls | None = None) -> None:
        self.config, self.task, self.controls = config, task, controls or Controls()
        self.options, self.stopper = self.controls.options, self.controls.stopper
        self.display, self.budget = self.controls.display, Budget(self.options.memory)
        self.env = task.build_env(config.task, config.physics)
        self.learner = make_learner(config, self.env.observation_size, self.env.action_size)
        self.trackers: list[Tracker] = []
        # The tables already hold the current wave's rows up to this step, for good.
        self.settled = -1

    def use(self, data: Dataset) -> "Job":
        """Takes over `data`, whose rows are changed in place."""
        self.rewards = preparing.rewards_for(self.config, self.task, data)
        preparing.prepare_rows(data, self.rewards, self.env)
        self.scaling = preparing.scaling_for(self.config, data)
        self.rows = SharedRows(data.rows, data.last)
        return self

    @functools.cached_property
    def template(self) -> LearnerState:
        """The shapes of one lane's state."""
        return state_shapes(self.learner, Knobs.of(self.config))

    @functools.cached_property
    def saver(self) -> Saver:
        return Saver()

    def layout(self, lanes: int) -> Layout:
        return Layout.of(lanes, jax.devices())

    def env_for(self, layout: Layout) -> Env:
        """With the C engine's threads divided among the devices that call it."""
        threads = max(blocks.cores() // len(layout.mesh.local_devices), 1)
        return self.task.build_env(self.config.task, self.config.physics, threads)

    def episode_bytes(self) -> int:
        """An estimate, for one episode that is being played."""
        return self.env.host_bytes or 50_000 + 64 * self.env.episode_steps

    def model(self, layout: Layout, state: LearnerState, lanes: Sequence[Lane]) -> Model:
        """For the states of these lanes, which are already on the devices."""
        knobs = layout.put(stack([knobs_of(self.config, lane) for lane in lanes]))
        return Model(self.learner, state, knobs)

    def restored(
        self, saved: Sequence[Snapshot], working_bytes: float, whole: bool = False
    ) -> Iterator[tuple[Layout, Sequence[Snapshot], Model]]:
        """Restores as many at once as fit, in one layout so that their program compiles once.

        Each needs `working_bytes` beyond its state. Only a `whole` one can go on learning.
        """
        template = self.template if whole else self.template.replace(moments=None)
        each = LaneBytes(3 * size_of(template) + working_bytes, size_of(self.template))
        data_bytes = 4 * math.prod(self.rows.shape) if hasattr(self, "rows") else 0
        most = self.budget.wave_size("One checkpoint", len(saved), each, data_bytes)
        waves = split_evenly(saved, most, jax.device_count())
        for wave in waves:
            layout = self.layout(len(waves[0]))
            state = layout.put(snapshots.load(wave, template))
            yield layout, wave, self.model(layout, state, [each.lane for each in wave])
            # The caller's names still hold this wave, and two may not fit.
            for leaf in jax.tree.leaves(state):
                if not leaf.is_deleted():
                    leaf.delete()

    def log(self, table: str, rows: Sequence[Row]) -> None:
        if is_leader():
            rows = [row for row in rows if row["step"] > self.settled]
            self.run.table(table).append(rows)
            for track in self.trackers if table in LOGGED else ():
                track(table, rows)
