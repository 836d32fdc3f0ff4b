"""Evaluates a wave of lanes, and turns the episodes into table rows."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from fastfocus.agents.model import Model
from fastfocus.lanes.layout import Layout
from fastfocus.loop.evaluation import EvaluationLoop
from fastfocus.physics.callbacks import finished
from fastfocus.randomness import Stream
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot
from fastfocus.runs.tables import Row
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.stopping import pieces

_PATH_STRIDE = 5


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Arrays of (lanes, episodes), but for the trace: (lanes, time, first episodes, traced)."""

    success: np.ndarray
    returns: np.ndarray
    steps: np.ndarray
    trace: np.ndarray
    goals: np.ndarray | None
    # What the critic predicted at the start, and what came of it in Q's units. The second needs
    # the reward transform, so it is None in a job that has no data.
    predicted: np.ndarray
    discounted: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Evaluator:
    job: Job
    # Record whole observations. Otherwise only x and y are, for a task's drawing of paths.
    whole_trace: bool = False

    def loop(self, layout: Layout, episodes: int) -> EvaluationLoop:
        job = self.job
        traced = job.env.observation_size if self.whole_trace else 2 * bool(job.task.drawing)
        return EvaluationLoop(job.env_for(layout), episodes, traced)

    def play(
        self,
        layout: Layout,
        models: Model,
        seeds: Sequence[int],
        steps: Sequence[int],
        stream: Stream,
        episodes: int,
    ) -> Outcome:
        loop, drawing = self.loop(layout, episodes), self.job.task.drawing
        start, chunk = layout.compile(loop.start, 3), layout.compile(loop.chunk, 2, donate=True)
        models = models.without_moments()
        count = len(seeds)
        lanes = (
            np.array(seeds, np.int32),
            np.array(steps, np.int32),
            np.arange(layout.width) < count,
        )
        now = start(*layout.put(lanes), np.int32(stream))
        predicted = layout.get(layout.compile(loop.predicted, 2)(now, models), count)
        for first, length in pieces(self.job.env.episode_steps, self.job.stopper.check):
            now = finished(chunk(now, models, first, length))
            if np.logical_or(
                *layout.get((now.states.terminated, now.states.truncated), count)
            ).all():
                break
        goals = drawing.goals(now.states.hidden) if drawing else None
        success, returns, lengths, trace, goals = layout.get(
            (now.states.success, now.returns, now.states.steps, now.trace, goals), count
        )
        # An environment may speak of success only when it happens.
        success = success if np.isnan(success).all() else np.nan_to_num(success)
        discounted, terminated = layout.get((now.discounted, now.states.terminated), count)
        discounted = self._in_q_units(discounted, terminated, lengths)
        return Outcome(success, returns, lengths, trace, goals, predicted, discounted)

    def _in_q_units(
        self, discounted: np.ndarray, terminated: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray | None:
        """An episode that timed out goes on as the data's returns do: see `Rewards.floor`."""
        if not hasattr(self.job, "rewards"):
            return None
        rewards = self.job.rewards
        later = rewards.discount**lengths
        biases = rewards.bias * (1 - later) / (1 - rewards.discount)
        return rewards.scale * discounted + biases + ~terminated * later * rewards.floor

    def play_saved(
        self,
        saved: Sequence[Snapshot],
        stream: Stream,
        episodes: int,
    ) -> Iterator[tuple[list[Row], Outcome]]:
        """Restores and plays checkpoints a wave at a time: their rows, in order, and episodes."""
        for layout, wave, models in self.job.restored(saved, episodes * self.job.episode_bytes()):
            lanes, steps = [each.lane for each in wave], [each.step for each in wave]
            # In rescoring, all the policies of a seed meet the same starts and goals.
            draws = [0] * len(wave) if stream == Stream.RESCORING else steps
            seeds = [lane.seed for lane in lanes]
            outcome = self.play(layout, models, seeds, draws, stream, episodes)
            yield self.rows(lanes, steps, outcome), outcome

    def rows(self, lanes: Sequence[Lane], steps: Sequence[int], outcome: Outcome) -> list[Row]:
        task = self.job.task
        successes, returns = (
            x.mean(1, dtype=np.float64).tolist() for x in (outcome.success, outcome.returns)
        )
        episodes = outcome.success.shape[1]
        spreads = outcome.returns.std(1, np.float64, ddof=int(episodes > 1)).tolist()
        means = {
            "length": outcome.steps,
            "q_start": outcome.predicted,
            "discounted_return": outcome.discounted,
        }
        return [
            lane.columns
            | {
                "step": step,
                "episodes": episodes,
                "success": None if np.isnan(success) else success,
                "return": mean,
                "score": task.score(mean, success),
                "return_std": spread if episodes > 1 else None,
                **{name: x[index].mean(dtype=float) for name, x in means.items() if x is not None},
            }
            for index, (lane, step, success, mean, spread) in enumerate(
                zip(lanes, steps, successes, returns, spreads, strict=True)
            )
        ]


def path_rows(lanes: Sequence[Lane], step: int, outcome: Outcome) -> list[Row]:
    """Where each lane's first episodes went. Nothing in a task that has no drawing."""
    rows = []
    for index, lane in enumerate(lanes if outcome.goals is not None else ()):
        for episode, trace in enumerate(outcome.trace[index].swapaxes(0, 1)):
            end = outcome.steps[index, episode]
            # The leading space keeps a negative number from looking like a formula.
            x, y = (
                "".join(f" {value:.2f}" for value in axis)
                for axis in trace[[*range(0, end, _PATH_STRIDE), end], :2].T
            )
            success = float(outcome.success[index, episode])
            rows.append(
                lane.columns
                | {"step": step, "episode": episode, "success": success, "x": x, "y": y}
            )
    return rows
