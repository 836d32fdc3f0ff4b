"""How much memory a lane needs: an estimate, and the figure from its compiled program."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fastfocus import blocks
from fastfocus.agents.learner import Knobs
from fastfocus.datasets.dataset import Dataset
from fastfocus.loop import devices
from fastfocus.loop.lanes import Layout
from fastfocus.loop.offline import Pretraining
from fastfocus.replay.buffer import Buffer
from fastfocus.runs.lane import Lane
from fastfocus.sim.tasks import GymTask
from fastfocus.study.bench import Bench, LaneBytes, size_of
from fastfocus.study.finetuning import Group, build, state_template, variant_of
from fastfocus.transitions import row_width

# A lane's state, a chunk's working copy of it, and the copy that is being saved.
_COPIES = 3
# For the gaps between an accelerator's allocations.
_MARGIN = 1.1
# On an accelerator, for an episode that is being evaluated. MJX's program takes half of this.
_EPISODE_BYTES = 20_000
_COUNT = np.int32(0)


def _episodes(bench: Bench, lane: Lane) -> int:
    """The most that a lane plays at once."""
    evaluation, envs = bench.config.evaluation, bench.config.online.envs
    training = 0 if lane.phase == "offline" else envs
    return max(evaluation.episodes, evaluation.count(final=True), training)


def working_bytes(bench: Bench, lane: Lane) -> int:
    """An estimate of what one lane's update and evaluation need beyond its state."""
    config, agent = bench.config, bench.config.agent
    offline = lane.phase == "offline"
    batch = config.offline.batch_size if offline else config.online.batch_size
    penalised = agent.kind in ("calql", "cql") and (offline or config.online.penalty)
    targets = (
        agent.target_samples if offline else config.online.target_samples or agent.target_samples
    )
    samples = targets + 3 * agent.penalty_samples * penalised
    rows = batch * (agent.heads + agent.subset * samples)
    # On a CPU hidden layers are worked through in small blocks, and only inputs are held whole.
    floats = bench.env.observation_size + (0 if blocks.on_cpu() else 3 * sum(agent.critic_hidden))
    each_row = 2 * sum(agent.actor_hidden) + 8 * (agent.n_step - 1)
    return 4 * (rows * floats + batch * each_row) + _episodes(bench, lane) * bench.episode_bytes()


def program_bytes(compiled: Any) -> int:
    """All that a compiled program holds on each of its devices."""
    sizes = compiled.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + results + sizes.temp_size_in_bytes


class Sizer:
    def __init__(self, bench: Bench, data: Dataset | None) -> None:
        """`data` is None if it is to be generated."""
        self._bench, self._rewards, env = bench, bench.rewards(data), bench.env
        self._rows = len(data) if data else bench.config.data.rows
        self._width = row_width(env.observation_size, env.action_size)
        self.data_bytes = 4 * self._rows * self._width

    def _state(self, lane: Lane) -> Any:
        bench = self._bench
        if lane.phase == "offline":
            return bench.template
        tuning = build(bench, bench.env, self._rewards, self._rows, Group.of(lane))
        return state_template(bench, tuning, lane)

    def estimated(self, lane: Lane) -> LaneBytes:
        """On an accelerator it is two to four times too much."""
        bench, state = self._bench, size_of(self._state(lane))
        on_host = isinstance(bench.task, GymTask) * _episodes(bench, lane) * bench.episode_bytes()
        return LaneBytes(_COPIES * state + working_bytes(bench, lane), state, on_host)

    def dataset(self, layout: Layout) -> Buffer:
        return layout.shapes(
            jax.eval_shape(lambda: Buffer.empty(self._rows, self._width)), own=False
        )

    def chunk(self, lane: Lane, layout: Layout) -> Any:
        """An accelerator's program for lanes like this one, lowered as training will lower it."""
        bench, config, state = self._bench, self._bench.config, self._state(lane)
        if lane.phase == "offline":
            pretraining = Pretraining(bench.algorithm, config.offline.batch_size)
            own: Any = layout.shapes((state, _COUNT, Knobs.of(config), _COUNT))
            program = layout.map(pretraining, "chunk", 4, donate=True)
            return program.lower(*own, _COUNT, self.dataset(layout))
        tuning = build(bench, bench.env_for(layout), self._rewards, self._rows, Group.of(lane))
        own = layout.shapes((state, variant_of(lane, config, tuning.mixer)))
        tuning = dataclasses.replace(tuning, rounds=config.online.most_rounds)
        program = layout.map(tuning, "chunk", 2, donate=True)
        return program.lower(*own, _COUNT, _COUNT, self.dataset(layout))

    def from_compiled(self, lane: Lane, layout: Layout, compiled: Any) -> LaneBytes:
        """Evaluation runs between chunks, when only the state is held."""
        each, on_each = self.estimated(lane), layout.width // layout.mesh.size
        (training,) = devices.largest((program_bytes(compiled) - self.data_bytes) / on_each)
        evaluating = each.state + _episodes(self._bench, lane) * _EPISODE_BYTES
        return dataclasses.replace(each, device=_MARGIN * max(training, evaluating))

    def measured(self, lane: Lane, layout: Layout) -> LaneBytes:
        return self.from_compiled(lane, layout, self.chunk(lane, layout).compile())
