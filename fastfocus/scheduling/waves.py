"""The outer loop of a wave: chunk, log, evaluate, save."""

import contextlib
import dataclasses
import re
import shutil
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from fastfocus.agents.interface import LearnerState, Metrics
from fastfocus.errors import Stopped
from fastfocus.lanes.budget import size_of
from fastfocus.lanes.layout import Layout
from fastfocus.lanes.processes import in_any, is_leader, maximum, on_leader
from fastfocus.randomness import Stream
from fastfocus.runs import checkpoints, trackers
from fastfocus.runs.lane import Lane
from fastfocus.runs.migration import upgrade_resume_point
from fastfocus.runs.tables import Row
from fastfocus.scheduling.evaluation import Evaluator, path_rows
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.rewinding import TABLES, Logged
from fastfocus.scheduling.stopping import next_pace


@dataclasses.dataclass(frozen=True)
class Wave:
    name: str
    lanes: tuple[Lane, ...]
    layout: Layout

    @property
    def phase(self) -> str:
        return self.lanes[0].phase


@dataclasses.dataclass(frozen=True)
class Schedule:
    total: int
    eval_every: int
    # Steps at which the learners are evaluated and kept for good. The last is `total`.
    kept: Sequence[int]
    # Steps before the tick that makes the first update.
    warmup: int = 0
    # A chunk also ends at each multiple of these.
    periods: Sequence[int] = ()
    # Steps in a tick: the number of environments, which step together.
    tick: int = 1

    def evaluates(self, step: int) -> bool:
        return step in self.kept or (step > 0 and step % self.eval_every == 0)

    def next_stop(self, step: int, log_every: int) -> int:
        multiples = [(step // n + 1) * n for n in (self.eval_every, log_every, *self.periods)]
        return min(stop for stop in (*multiples, *self.kept, self.warmup) if stop > step)


class Phase(Protocol):
    """Pretraining or fine-tuning of one wave. Its state has a `learner`."""

    @property
    def schedule(self) -> Schedule: ...
    def template(self) -> Any: ...
    def revived(self, stored: Any) -> Any: ...
    def start(self) -> Any: ...
    def advance(self, state: Any, first: int, count: int) -> tuple[Any, Metrics]: ...
    def episode_columns(self, state: Any, step: int) -> list[Row]: ...


def _grown(stored: np.ndarray, like: jax.ShapeDtypeStruct) -> np.ndarray:
    """Pads what is sized to the run, such as replay, when the run has been made longer."""
    growth = [(0, new - old) for new, old in zip(like.shape, stored.shape[1:], strict=True)]
    return stored if stored.shape[1:] == like.shape else np.pad(stored, [(0, 0), *growth])


class Driver:
    def __init__(self, job: Job, wave: Wave, phase: Phase) -> None:
        self.job, self.wave, self.phase, self.schedule = job, wave, phase, phase.schedule
        self.saved = job.run.ways_on(wave.name)
        self.step = max(self.saved, default=0)
        # Results up to the latest kept checkpoint are finished. It is past `step` only where the
        # resume point of a finished run was deleted, and its steps are then taken again unlogged.
        self.settled = max(job.run.kept_steps(wave.phase, wave.name), default=-1)
        self.postpone_save(0)

    def postpone_save(self, cost: float) -> None:
        """Keeps saving to a fortieth of the time, unless the user chose an interval."""
        every = self.job.options.save_every
        self.save_due = time.monotonic() + (max(60, 40 * cost) if every is None else every)

    def run(self, logged: Logged, show: Callable[[str], None]) -> None:
        """`show` redraws the progress bar, with a note."""
        job = self.job
        with contextlib.ExitStack() as stack:
            stack.callback(job.env.release)
            state = self.restore() if self.saved else None
            evaluated, job.settled = self.rewind(logged), self.settled
            stack.callback(setattr, job, "settled", -1)
            if job.options.tensorboard and is_leader():
                since = max(self.step if self.saved else -1, self.settled)
                job.trackers.append(
                    stack.enter_context(trackers.tensorboard(job.run, self.wave.lanes, since))
                )
                stack.callback(job.trackers.pop)
            state = self.phase.start() if state is None else state
            pace = 1
            try:
                while True:
                    if (
                        self.schedule.evaluates(self.step)
                        and not evaluated
                        and self.step > self.settled
                    ):
                        show("evaluating")
                        self.evaluate(state.learner)
                    if self.step in self.schedule.kept:
                        self.keep(state)
                    show("")
                    if self.step == self.schedule.total:
                        break
                    job.stopper.check()
                    if in_any(time.monotonic() > self.save_due):
                        self.save(state)
                    state, pace = self.advance(state, pace)
                    evaluated = False
            except Stopped:
                self.save(state)
                self.prune()
                raise
        self.prune()

    def episodes(self) -> int:
        return self.job.config.evaluation.count(final=self.step == self.schedule.total)

    def logs_training(self) -> bool:
        on_time = self.step % self.job.config.log_every == 0 or self.step == self.schedule.total
        return on_time and self.step >= self.schedule.warmup + self.schedule.tick

    def rewind(self, logged: Logged) -> bool:
        """Drops the rows that will be made again. Says whether this step's evaluation stands."""
        lanes, step = self.wave.lanes, self.step
        first, evaluated = dict.fromkeys(TABLES, self.settled + 1), False
        if self.saved and step > self.settled:
            whole = logged.has_evaluation(lanes, step, self.episodes())
            evaluated = in_any(whole and self.schedule.evaluates(step))
            # A shorter run may have logged here only because it was about to end.
            stands = {
                "evaluations": evaluated,
                "paths": evaluated and step == self.schedule.total,
                "training": self.logs_training(),
            }
            first = {name: step + stands.get(name, True) for name in TABLES}
        on_leader(lambda: logged.drop(lanes, first))
        return evaluated

    def restore(self) -> Any:
        template, count = self.phase.template(), len(self.wave.lanes)
        # A metric that the learner has gained since is 0 until its next update.
        blank = {
            f"metrics.{name}": np.zeros(count, "f4") for name in self.job.learner.extra_metrics
        }
        stored = checkpoints.restore(
            self.saved[self.step], template, upgrade=lambda x: blank | upgrade_resume_point(x)
        )
        stored = jax.tree.map(lambda x, like: _grown(x[:count], like), stored, template)
        return self.wave.layout.put(self.phase.revived(stored))

    def advance(self, state: Any, pace: int) -> tuple[Any, int]:
        """One chunk of `pace` ticks, and the pace that makes the next last about CHUNK_SECONDS."""
        tick = self.schedule.tick
        stop = self.schedule.next_stop(self.step, self.job.config.log_every)
        count = min((self.step // tick + pace) * tick, stop) - self.step
        began = time.monotonic()
        state, metrics = self.phase.advance(state, self.step, count)
        metrics = self.wave.layout.get(metrics, len(self.wave.lanes))
        seconds = maximum(time.monotonic() - began)
        self.step += count
        if self.logs_training():
            rows = zip(
                self.training_rows(metrics),
                self.phase.episode_columns(state, self.step),
                strict=True,
            )
            self.job.log("training", [losses | episodes for losses, episodes in rows])
        warmed_up = self.step == self.schedule.warmup
        return state, 1 if warmed_up else next_pace(pace, count / tick, seconds)

    def training_rows(self, metrics: Metrics) -> list[Row]:
        lowest, highest = self.job.rewards.value_range()
        width, rows = highest - lowest, []
        for index, lane in enumerate(self.wave.lanes):
            values = {name: each[index] for name, each in metrics.items()}
            health = "ok" if lowest - width <= values["q"] <= highest + width else "diverged"
            health = health if np.isfinite(list(values.values())).all() else "nan"
            rows.append(lane.columns | {"step": self.step, **values, "health": health})
        return rows

    def evaluate(self, learner: LearnerState) -> None:
        job, lanes = self.job, self.wave.lanes
        stream = (
            Stream.OFFLINE_EVALUATION if self.wave.phase == "offline" else Stream.ONLINE_EVALUATION
        )
        seeds, steps = [lane.seed for lane in lanes], [self.step] * len(lanes)
        layout, evaluator = self.wave.layout, Evaluator(job)
        models = job.model(layout, learner, lanes)
        outcome = evaluator.play(layout, models, seeds, steps, stream, self.episodes())
        if self.step == self.schedule.total:
            job.log("paths", path_rows(lanes, self.step, outcome))
        job.log("evaluations", evaluator.rows(lanes, steps, outcome))

    def keep(self, state: Any) -> None:
        path = self.job.run.kept(self.wave.phase, self.step, self.wave.name)
        if self.wave.phase == "online":
            self.save(state)  # With the replay, so that the run can be extended.
        if not in_any(path.exists()):
            self.job.saver.save(path, state.learner, "learner.")
        self.saved.setdefault(self.step, path)

    def save(self, state: Any) -> None:
        if self.step in self.saved:
            return
        began = time.monotonic()
        self.prune()
        self.saved[self.step] = self.job.run.resume_folder(self.wave.name) / str(self.step)
        self.job.saver.save(self.saved[self.step], state)
        # Writing goes on in the background, at 200 MB/s or so.
        self.postpone_save(max(time.monotonic() - began, size_of(state) / 2e8))

    def prune(self) -> None:
        """Waits for the last save, then removes the resume points that it replaces."""
        self.job.saver.wait()

        def remove() -> None:
            latest = self.saved.get(max(self.saved, default=0))
            for path in self.job.run.resume_folder(self.wave.name).glob("*"):
                ours = re.fullmatch(r"\d+(\.orbax-checkpoint-tmp.*)?", path.name) and path.is_dir()
                if ours and path != latest:
                    shutil.rmtree(path)

        on_leader(remove)


def run_waves(job: Job, title: str, unit: str, phases: Sequence[tuple[Wave, Phase]]) -> None:
    """Runs those that are not finished, under one progress bar of lane-steps."""
    total = sum(len(wave.lanes) * phase.schedule.total for wave, phase in phases)
    pending = [
        Driver(job, wave, phase)
        for wave, phase in phases
        if not job.run.kept(wave.phase, phase.schedule.total, wave.name).exists()
    ]
    if not pending:
        return

    done = total - sum(len(each.wave.lanes) * (each.schedule.total - each.step) for each in pending)
    logged = Logged(job.run if is_leader() else None)
    with job.display.progress(title, total, unit) as show:
        show(done)
        for driver in pending:
            job.stopper.check()
            lanes = len(driver.wave.lanes)
            others = done - lanes * driver.step
            driver.run(logged, lambda note: show(others + lanes * driver.step, note))  # noqa: B023
            done = others + lanes * driver.step
