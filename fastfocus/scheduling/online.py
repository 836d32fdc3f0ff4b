"""The online phase of a wave."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fastfocus.agents.interface import LearnerState, Metrics
from fastfocus.agents.model import whole_pool
from fastfocus.config.declaring import MAX_COUNT
from fastfocus.config.variants import Mixing, Pool, swept_values
from fastfocus.focus.footprints import Audit
from fastfocus.focus.pools import pool_mask
from fastfocus.lanes.layout import Layout, stack, take
from fastfocus.loop.online import OnlineLoop
from fastfocus.loop.online_state import LaneInputs, OnlineState, Pull
from fastfocus.replay.mixing import Mixer
from fastfocus.runs import snapshots
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import Row
from fastfocus.scheduling.audit import Auditor
from fastfocus.scheduling.job import Job, knobs_of
from fastfocus.scheduling.training_episodes import ended_episodes
from fastfocus.scheduling.waves import Schedule
from fastfocus.transitions import Batch, Rewards

# Chunks of at most this many ticks can come in hundreds, so their logs of pulls are cut to size.
_SHORT_LOG = 16
# By pretraining lane and step. A learner with no ensemble has no audit.
Starts = Mapping[tuple[Lane, int], tuple[snapshots.Snapshot, Audit | None]]


class Group(NamedTuple):
    """Lanes that share a compiled program."""

    balanced: bool
    per_state: bool

    @classmethod
    def of(cls, lane: Lane) -> "Group":
        return cls(lane.mixing == "balanced", Pool.parse(lane.pool).rule == "state")


def group_of(lane: Lane) -> Group | None:
    return None if lane.phase == "offline" else Group.of(lane)


class OnlineProgram:
    """Fine-tuning, compiled for some lanes of one group."""

    def __init__(
        self, job: Job, layout: Layout, lanes: Sequence[Lane], rewards: Rewards, dataset_rows: int
    ) -> None:
        self._job, self._layout, self._lanes = job, layout, lanes
        config, group = job.config, Group.of(lanes[0])
        rules = {Mixing.parse(text).rule for text in config.mixing}
        mixer = Mixer.of(sorted(rule for rule in rules if (rule == "balanced") == group.balanced))
        windows = swept_values(config, config.sweep).get("road.window", [config.road.window])
        parts = job.learner, job.env_for(layout), rewards, mixer
        sizes = dataset_rows, int(max(windows))
        self.loop = OnlineLoop(
            config.online, config.road, *parts, *sizes, config.focus.definition, *group
        )

    def _inputs_of(self, lane: Lane) -> LaneInputs:
        pool, mixing, config = Pool.parse(lane.pool), Mixing.parse(lane.mixing), self._job.config
        values: dict[str, Any] = {  # NumPy's, to be stacked on the host.
            "seed": np.int32(lane.seed),
            "rule": np.int32(self.loop.mixer.names.index(mixing.rule)),
            "argument": np.float32(np.nan if mixing.argument is None else mixing.argument),
            "pool_size": np.int32(pool.size or config.pool_size),
            "pool_until": np.int32(pool.until or MAX_COUNT),
        }
        return LaneInputs(knobs=knobs_of(config, lane), **values)

    @functools.cached_property
    def _inputs(self) -> LaneInputs:
        return self._layout.put(stack(list(map(self._inputs_of, self._lanes))))

    @functools.cached_property
    def template(self) -> OnlineState:
        """The shapes of one lane's state."""
        inputs, pool = self._inputs_of(self._lanes[0]), whole_pool(self._job.learner)
        return jax.eval_shape(self.loop.init, self._job.template, inputs, pool)

    def init(self, learner: LearnerState, pools: np.ndarray | None) -> OnlineState:
        init = self._layout.compile(self.loop.init, 3, donate=True)
        return init(learner, self._inputs, self._layout.put(pools))

    def _chunk(self, loop: OnlineLoop) -> Any:
        return self._layout.compile(loop.chunk, 2, donate=True)

    def steps(
        self, state: OnlineState, first: int, count: int
    ) -> tuple[OnlineState, dict[int, Pull]]:
        """Also gives each chunk's pulls, by its first step. It does not wait for the device."""
        dataset, pulls = self._job.rows.on(self._layout), {}
        for loop, start, length in self.loop.stretches(first, count):
            span = np.int32(start), np.int32(length)
            state, pulls[start] = self._chunk(loop)(state, self._inputs, *span, dataset)
            if loop.rounds is not None and length <= _SHORT_LOG * loop.online.envs:
                pulls[start] = take(pulls[start], np.s_[:, : _SHORT_LOG + 1])
        return state, pulls

    def lowered(self, dataset: Any) -> Any:
        """An accelerator's program for the ticks with most updates, for this dataset's shapes."""
        own = self._layout.shapes((self.template, self._inputs_of(self._lanes[0])))
        loop = dataclasses.replace(self.loop, rounds=self.loop.online.most_rounds)
        return self._chunk(loop).lower(*own, np.int32(0), np.int32(0), dataset)


@dataclasses.dataclass
class OnlinePhase:
    job: Job
    layout: Layout
    lanes: Sequence[Lane]
    starts: Starts

    def __post_init__(self) -> None:
        self.pools = [Pool.parse(lane.pool) for lane in self.lanes]

    @functools.cached_property
    def program(self) -> OnlineProgram:
        job = self.job
        return OnlineProgram(job, self.layout, self.lanes, job.rewards, job.rows.shape[0])

    @functools.cached_property
    def auditor(self) -> Auditor:
        return Auditor(self.job, may_stop=False)

    @property
    def schedule(self) -> Schedule:
        online = self.job.config.online
        audits = sorted({pool.every for pool in self.pools if pool.every})
        idle = online.first_update - online.envs
        return Schedule(online.steps, online.eval_every, [online.steps], idle, audits, online.envs)

    def template(self) -> OnlineState:
        return self.program.template

    def revived(self, stored: OnlineState) -> OnlineState:
        """An environment on the host is told of the episodes under way, from the replay buffer."""
        env, envs = self.job.env, self.job.config.online.envs
        actions = Batch.unpack(stored.buffer.rows, env.observation_size).actions

        def so_far(lane: int, number: int) -> Any:
            own = actions[lane, number : stored.buffer.size[lane] : envs]
            return own[len(own) - stored.env.steps[lane, number] :]

        return stored.replace(env=env.revived(stored.env, so_far))

    def start(self) -> OnlineState:
        saved, audits = zip(*(self.starts[lane.start] for lane in self.lanes), strict=True)
        pools = None
        if self.job.config.heads:
            pools = np.array(list(self._choose(0, dict(enumerate(audits))).values()))
        return self.program.init(self.layout.put(snapshots.load(saved, self.job.template)), pools)

    def advance(self, state: OnlineState, first: int, count: int) -> tuple[OnlineState, Metrics]:
        layout, lanes, step = self.layout, len(self.lanes), first + count
        state, pulls = self.program.steps(state, first, count)
        logs = layout.get(pulls, lanes).items()
        self.job.log("mixing", [row for at, log in logs for row in self._mixing_rows(log, at)])
        due = [
            index
            for index, pool in enumerate(self.pools)
            if pool.every and step % pool.every == 0 and step < (pool.until or MAX_COUNT)
        ]
        if due:
            models = self.job.model(layout, state.learner, self.lanes)
            audits = self.auditor.audit(layout, models, lanes)
            masks = np.array(layout.get(state.pool, lanes))
            masks[due] = list(self._choose(step, {index: audits[index] for index in due}).values())
            state = state.replace(pool=layout.put(masks))
        return state, state.metrics

    def episode_columns(self, state: OnlineState, step: int) -> list[Row]:
        return ended_episodes(self.job, self.layout, state.buffer, len(self.lanes), step)

    def _choose(self, step: int, audits: Mapping[int, Audit]) -> dict[int, np.ndarray]:
        """The pools of the lanes at these indices, which are logged too."""
        masks, rows = {}, []
        for index, audit in audits.items():
            lane, pool = self.lanes[index], self.pools[index]
            masks[index] = pool_mask(pool, audit, self.job.config, (lane.seed, lane.start[1], step))
            heads = (
                "per state"
                if pool.rule == "state"
                else " ".join(map(str, np.flatnonzero(masks[index])))
            )
            rows.append(lane.columns | {"step": step, "heads": heads})
        self.job.log("pools", rows)
        return masks

    def _mixing_rows(self, pulls: Pull, first: int) -> list[Row]:
        rows, envs = [], self.job.config.online.envs
        for offset, index in np.argwhere(pulls.ended.T):
            pull = take(pulls, (index, offset))
            reward = None if np.isnan(pull.reward) else pull.reward
            values = {
                "step": (first // envs + offset + 1) * envs,
                "ratio": pull.ratio,
                "share": pull.share,
                "reward": reward,
            }
            rows.append(self.lanes[index].columns | values)
        return rows
