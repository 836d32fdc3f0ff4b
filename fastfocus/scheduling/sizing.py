"""How much memory a lane needs: an estimate, and the figure from its compiled program."""

import dataclasses
from typing import Any

import jax

from fastfocus.datasets.dataset import Dataset
from fastfocus.datasets.preparing import rewards_for
from fastfocus.lanes import processes
from fastfocus.lanes.budget import LaneBytes, layer_widths, size_of
from fastfocus.lanes.layout import Layout
from fastfocus.replay.buffer import Buffer
from fastfocus.runs.lane import Lane
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.offline import OfflinePhase
from fastfocus.scheduling.online import OnlineProgram
from fastfocus.transitions import row_width

# A lane's state, a chunk's working copy of it, and the copy that is being saved.
_COPIES = 3
# For the gaps between an accelerator's allocations.
_MARGIN = 1.1
# On an accelerator, for an episode that is being evaluated. MJX's program takes half of this.
_EPISODE_BYTES = 20_000


def _episodes(job: Job, lane: Lane) -> int:
    """The most that a lane plays at once."""
    evaluation, envs = job.config.evaluation, job.config.online.envs
    training = 0 if lane.phase == "offline" else envs
    return max(evaluation.episodes, evaluation.count(final=True), training)


def working_bytes(job: Job, lane: Lane) -> int:
    """An estimate of what one lane's update and evaluation need beyond its state."""
    config, online = job.config, lane.phase == "online"
    rows = config.online.batch_size if online else config.offline.batch_size
    floats = job.learner.working_floats(rows, online)
    if floats is None:
        floats = 3 * rows * sum(layer_widths(job.template.params))
    floats += 8 * rows * (config.agent.n_step - 1)
    return 4 * floats + _episodes(job, lane) * job.episode_bytes()


def program_bytes(compiled: Any) -> int:
    """All that a compiled program holds on each of its devices."""
    sizes = compiled.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + results + sizes.temp_size_in_bytes


class Sizer:
    def __init__(self, job: Job, data: Dataset | None) -> None:
        """`data` is None if it is to be generated."""
        self._job, self._rewards = job, rewards_for(job.config, job.task, data)
        self._rows = len(data) if data else job.config.data.rows
        self._width = row_width(job.env.observation_size, job.env.action_size)
        self.data_bytes = 4 * self._rows * self._width

    def _online(self, lane: Lane, layout: Layout) -> OnlineProgram:
        return OnlineProgram(self._job, layout, [lane], self._rewards, self._rows)

    def estimated(self, lane: Lane) -> LaneBytes:
        """On an accelerator it is two to four times too much."""
        job, offline = self._job, lane.phase == "offline"
        state = size_of(job.template if offline else self._online(lane, job.layout(1)).template)
        on_host = _episodes(job, lane) * job.env.host_bytes
        return LaneBytes(_COPIES * state + working_bytes(job, lane), state, on_host)

    def dataset(self, layout: Layout) -> Buffer:
        return layout.shapes(
            jax.eval_shape(lambda: Buffer.empty(self._rows, self._width)), own=False
        )

    def chunk(self, lane: Lane, layout: Layout) -> Any:
        """An accelerator's program for lanes like this one, lowered as training will lower it."""
        if lane.phase == "offline":
            return OfflinePhase(self._job, layout, [lane]).lowered(self.dataset(layout))
        return self._online(lane, layout).lowered(self.dataset(layout))

    def from_compiled(self, lane: Lane, layout: Layout, compiled: Any) -> LaneBytes:
        """Evaluation runs between chunks, when only the state is held."""
        each, on_each = self.estimated(lane), layout.width // layout.mesh.size
        training = processes.maximum((program_bytes(compiled) - self.data_bytes) / on_each)
        evaluating = each.state + _episodes(self._job, lane) * _EPISODE_BYTES
        return dataclasses.replace(each, device=_MARGIN * max(training, evaluating))

    def measured(self, lane: Lane, layout: Layout) -> LaneBytes:
        return self.from_compiled(lane, layout, self.chunk(lane, layout).compile())
