"""Scores saved policies again, on either engine."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastfocus.config.checking import check_ranges, fork_steps
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.loop import devices
from fastfocus.randomness import Stream
from fastfocus.reporting.display import Display, counted
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.runs.lane import Lane
from fastfocus.runs.outputs import Output
from fastfocus.runs.tables import COLUMNS, Row, as_arrays, write_csv
from fastfocus.sim.antmaze import resolve_physics
from fastfocus.sim.model import POSITIONS
from fastfocus.sim.tasks import MazeTask, Task, describe, require_ant_maze
from fastfocus.study.bench import Bench
from fastfocus.study.scoring import Outcome, Scorer
from fastfocus.study.sources import config_of, policies, task_of


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    folder: Path
    # evaluations.csv, by column: a row for each policy.
    policies: dict[str, np.ndarray]
    # (policies, episodes)
    success: np.ndarray
    returns: np.ndarray


def _sheet(task: Task, rows: Sequence[Row]) -> Sheet:
    measure, groups = Measure.of(task, rows), collections.defaultdict(list)
    for row in rows:
        lane = Lane.of(row)
        name = (
            "pretrained"
            if lane.phase == "offline"
            else ", ".join(filter(None, (f"from {lane.checkpoint}", *lane.arm[1:])))
        )
        groups[name, row["step"]].append(measure.sample(row))
    table = [
        {
            "policy": name,
            "step": step,
            "seeds": len(values),
            measure.name: measure.estimate(values),
            "each seed": " ".join(f"{each.value:.2f}" for each in values),
        }
        for (name, step), values in groups.items()
    ]
    title = f"{counted(rows[0]['episodes'], 'episode')} for each policy"
    return Sheet("evaluation", title, table, INTERVAL_NOTE)


def _write_replay(task: MazeTask, outcome: Outcome, path: Path) -> None:
    from fastfocus.sim.brax_env import replay_page  # Seconds to import.

    assert outcome.goals is not None
    positions = outcome.trace[0, : outcome.steps[0, 0] + 1, 0]
    path.write_text(replay_page(task.maze, positions, outcome.goals[0, 0]), encoding="utf-8")


def evaluate_run(
    path: str | os.PathLike[str],
    *,
    episodes: int = 100,
    physics: str = "auto",
    env: str | None = None,
    checkpoints: Sequence[int | str] = (),
    seeds: Sequence[int] = (),
    replay: bool = False,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> EvaluationResult:
    """Scores a run's fine-tuned policies and its last pretrained ones, or one checkpoint.

    Starts and goals depend on the seed alone, so policies and engines can be compared in pairs.
    """
    devices.prepare(Options())
    source = policies(Path(path).expanduser())
    changes = {
        "physics": resolve_physics(physics),
        "checkpoints": checkpoints,
        "evaluation.episodes": episodes,
    }
    config = override(config_of(source), changes)
    check_ranges(config)
    seeds = np.ravel(seeds).tolist()
    offline = sorted({each.step for each in source.snapshots if each.lane.phase == "offline"})
    steps = fork_steps(config, offline)
    saved = [each for each in source.snapshots if each.lane.phase == "online" or each.step in steps]
    if missing := set(seeds) - {each.lane.seed for each in saved}:
        raise InputError(f"{path} has no policy of seed {min(missing)}.")
    saved = [each for each in saved if not seeds or each.lane.seed in seeds]
    task = task_of(source, env)
    require_ant_maze(task, replay=replay, physics=physics == "mjx")
    parent = source.path / "evaluations" if source.run else Path("runs")
    asked = [describe(task), [(os.path.relpath(each.path, parent), each.row) for each in saved]]
    name = f"{config.physics}-{config.evaluation.episodes}-{short_hash(asked)}"
    output, display = Output(out or parent / name, "evaluate"), Display(quiet)
    output.require_free("evaluations.csv", *["replay.html"] * replay)
    folder, scorer = output.folder, Scorer(Bench(config, task), POSITIONS if replay else 0)
    rows: list[Row] = []
    outcomes = []
    with (
        output.writing(name) as scratch,
        display.progress("Evaluating", len(saved), "policies") as show,
    ):
        show(0)
        for own, outcome in scorer.play_saved(saved, Stream.RESCORING, config.evaluation.episodes):
            if replay and not rows and isinstance(task, MazeTask):
                _write_replay(task, outcome, scratch / "replay.html")
            rows += own
            outcomes.append((outcome.success, outcome.returns))
            show(len(rows))
        write_csv(scratch / "evaluations.csv", COLUMNS["evaluations"], rows)
    display.console.print(_sheet(task, rows))
    if replay:
        display.say(f"The first episode of {saved[0].lane}: {folder / 'replay.html'}")
    display.say(f"Written to {folder}")
    return EvaluationResult(
        folder, as_arrays(rows), *map(np.concatenate, zip(*outcomes, strict=True))
    )
