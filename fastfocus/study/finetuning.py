"""The online phase of a wave."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fastfocus.agents.learner import Knobs, Learner, Metrics
from fastfocus.config.declaring import MAX_COUNT
from fastfocus.config.settings import Config
from fastfocus.config.variants import Mixing, Pool, at_point, swept_values
from fastfocus.focus.footprints import Audit
from fastfocus.focus.pools import pool_mask
from fastfocus.loop.lanes import Layout, stack, take
from fastfocus.loop.online import FineTuning, OnlineState, Pull, Variant
from fastfocus.replay.mixing import Mixer
from fastfocus.runs import snapshots
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import Row
from fastfocus.sim.interface import Env
from fastfocus.sim.tasks import GymTask
from fastfocus.study.bench import Bench, TrainingData
from fastfocus.study.job import Job
from fastfocus.study.waves import Schedule, Wave
from fastfocus.transitions import Batch, Rewards

# Chunks of at most this many ticks can come in hundreds, so their logs of pulls are cut to size.
_SHORT_LOG = 16
# By (seed, checkpoint).
Starts = Mapping[tuple[int, int], tuple[snapshots.Snapshot, Audit]]


class Group(NamedTuple):
    """Lanes that share a compiled program."""

    balanced: bool
    per_state: bool

    @classmethod
    def of(cls, lane: Lane) -> "Group":
        return cls(lane.mixing == "balanced", Pool.parse(lane.pool).rule == "state")


def group_of(lane: Lane) -> Group | None:
    return None if lane.phase == "offline" else Group.of(lane)


def build(bench: Bench, env: Env, rewards: Rewards, dataset_rows: int, group: Group) -> FineTuning:
    config = bench.config
    rules = {Mixing.parse(text).rule for text in config.mixing}
    mixer = Mixer.of(sorted(rule for rule in rules if (rule == "balanced") == group.balanced))
    window = int(max(swept_values(config).get("road.window", [config.road.window])))
    parts = bench.algorithm, env, rewards, mixer
    sizes = dataset_rows, window
    return FineTuning(config.online, config.road, *parts, *sizes, config.focus.definition, *group)


def variant_of(lane: Lane, config: Config, mixer: Mixer) -> Variant:
    pool, mixing = Pool.parse(lane.pool), Mixing.parse(lane.mixing)
    values: dict[str, Any] = {  # NumPy's, to be stacked on the host.
        "seed": np.int32(lane.seed),
        "rule": np.int32(mixer.names.index(mixing.rule)),
        "argument": np.float32(np.nan if mixing.argument is None else mixing.argument),
        "pool_size": np.int32(pool.size or config.pool_size),
        "pool_until": np.int32(pool.until or MAX_COUNT),
    }
    knobs = Knobs.of(at_point(config, lane.sweep)).times(
        actor_rate=config.online.actor_rate_factor,
        critic_rate=config.online.critic_rate_factor,
        target_entropy=config.online.target_entropy_factor,
    )
    return Variant(knobs=knobs, **values)


def state_template(bench: Bench, tuning: FineTuning, lane: Lane) -> OnlineState:
    pool = np.ones(bench.config.agent.heads, bool)
    return jax.eval_shape(
        tuning.init, bench.template, variant_of(lane, bench.config, tuning.mixer), pool
    )


class OnlineProgram:
    """Fine-tuning, compiled for one layout and group."""

    def __init__(self, bench: Bench, data: TrainingData, layout: Layout, group: Group) -> None:
        self._config, self._data, self._layout = bench.config, data, layout
        self.tuning = build(bench, bench.env_for(layout), data.rewards, data.rows.shape[0], group)
        self._init = layout.map(self.tuning, "init", 3, donate=True)

    def variants(self, lanes: Sequence[Lane]) -> Variant:
        return self._layout.put(
            stack([variant_of(lane, self._config, self.tuning.mixer) for lane in lanes])
        )

    def init(self, learner: Learner, variants: Variant, pools: np.ndarray) -> OnlineState:
        return self._init(learner, variants, self._layout.put(pools))

    def steps(
        self, state: OnlineState, variants: Variant, first: int, count: int
    ) -> tuple[OnlineState, dict[int, Pull]]:
        """Also gives each chunk's pulls, by its first step. It does not wait for the device."""
        dataset, pulls = self._data.rows.on(self._layout), {}
        for tuning, start, length in self.tuning.stretches(first, count):
            chunk = self._layout.map(tuning, "chunk", 2, donate=True)
            state, pulls[start] = chunk(state, variants, np.int32(start), np.int32(length), dataset)
            if tuning.rounds is not None and length <= _SHORT_LOG * tuning.online.envs:
                pulls[start] = take(pulls[start], np.s_[:, : _SHORT_LOG + 1])
        return state, pulls


@dataclasses.dataclass
class OnlinePhase:
    job: Job
    wave: Wave
    starts: Starts

    def __post_init__(self) -> None:
        self.pools = [Pool.parse(lane.pool) for lane in self.wave.lanes]

    @functools.cached_property
    def program(self) -> OnlineProgram:
        group = Group.of(self.wave.lanes[0])
        return OnlineProgram(self.job.bench, self.job.data, self.wave.layout, group)

    @functools.cached_property
    def variants(self) -> Variant:
        return self.program.variants(self.wave.lanes)

    @property
    def schedule(self) -> Schedule:
        online = self.job.config.online
        audits = sorted({pool.every for pool in self.pools if pool.every})
        idle = online.first_update - online.envs
        return Schedule(online.steps, online.eval_every, [online.steps], idle, audits, online.envs)

    def template(self) -> OnlineState:
        return state_template(self.job.bench, self.program.tuning, self.wave.lanes[0])

    def revived(self, stored: OnlineState) -> OnlineState:
        """Tells a Gymnasium task of the episodes under way, whose actions are in the replay."""
        env, envs = self.job.bench.env, self.job.config.online.envs
        if not isinstance(self.job.bench.task, GymTask):
            return stored
        actions = Batch.unpack(stored.buffer.rows, env.observation_size).actions
        trails = np.array(stored.env.hidden.trail)
        for lane, number in np.ndindex(stored.env.steps.shape):
            own = actions[lane, number : stored.buffer.size[lane] : envs]
            episode = own[len(own) - stored.env.steps[lane, number] :]
            trails[lane, number] = env.recall(int(stored.env.hidden.seed[lane, number]), episode)  # type: ignore[attr-defined]
        hidden = stored.env.hidden.replace(trail=trails)
        return stored.replace(env=stored.env.replace(hidden=hidden))

    def start(self) -> OnlineState:
        saved, audits = zip(
            *(self.starts[lane.seed, lane.arm.checkpoint] for lane in self.wave.lanes), strict=True
        )
        masks = self._choose(0, dict(enumerate(audits)))
        learner = self.wave.layout.put(snapshots.load(saved, self.job.bench.template))
        return self.program.init(learner, self.variants, np.array(list(masks.values())))

    def advance(self, state: OnlineState, first: int, count: int) -> tuple[OnlineState, Metrics]:
        layout, lanes, step = self.wave.layout, len(self.wave.lanes), first + count
        state, pulls = self.program.steps(state, self.variants, first, count)
        logs = layout.get(pulls, lanes).items()
        self.job.log("mixing", [row for at, log in logs for row in self._mixing_rows(log, at)])
        due = [
            index
            for index, pool in enumerate(self.pools)
            if pool.every and step % pool.every == 0 and step < (pool.until or MAX_COUNT)
        ]
        if due:
            audits = self.job.auditor.audit(layout, state.learner.model, lanes)
            masks = np.array(layout.get(state.pool, lanes))
            masks[due] = list(self._choose(step, {index: audits[index] for index in due}).values())
            state = state.replace(pool=layout.put(masks))
        return state, state.metrics

    def _choose(self, step: int, audits: Mapping[int, Audit]) -> dict[int, np.ndarray]:
        """The pools of the lanes at these indices, which are logged too."""
        masks, rows = {}, []
        for index, audit in audits.items():
            lane, pool = self.wave.lanes[index], self.pools[index]
            masks[index] = pool_mask(
                pool, audit, self.job.config, (lane.seed, lane.arm.checkpoint, step)
            )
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
            rows.append(self.wave.lanes[index].columns | values)
        return rows
