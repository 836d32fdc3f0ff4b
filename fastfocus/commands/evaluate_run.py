"""`evaluate`: scores saved policies again, on either engine."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastfocus.commands.keywords import with_env_object
from fastfocus.config.checking import check_ranges, fork_steps
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.errors import InputError
from fastfocus.files import short_hash
from fastfocus.lanes import devices
from fastfocus.physics.engines import resolve_physics
from fastfocus.randomness import Stream
from fastfocus.reporting.display import Display, counted
from fastfocus.reporting.measures import Measure
from fastfocus.reporting.sheet import INTERVAL_NOTE, Sheet
from fastfocus.runs.lane import Lane
from fastfocus.runs.outputs import Output
from fastfocus.runs.tables import COLUMNS, Row, as_arrays, write_csv
from fastfocus.scheduling.evaluation import Evaluator, Outcome
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.sources import config_of, policies, task_of
from fastfocus.tasks.interface import Drawing, Task

_MOST_VIDEOS = 12


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    folder: Path
    # evaluations.csv, by column: a row for each policy.
    policies: dict[str, np.ndarray]
    # (policies, episodes)
    success: np.ndarray
    returns: np.ndarray
    # The GIFs that `video` asked for.
    videos: list[Path]


def _policy_name(lane: Lane) -> str:
    online = lane.phase == "online"
    parts = (f"from {lane.variant.checkpoint}", *lane.variant[1:]) if online else ["pretrained"]
    return ", ".join(filter(None, (lane.offline_sweep, *parts)))


def _sheet(task: Task, rows: Sequence[Row]) -> Sheet:
    measure, groups = Measure.of(task, rows), collections.defaultdict(list)
    for row in rows:
        groups[_policy_name(Lane.of(row)), row["step"]].append(measure.sample(row))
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


def _write_replay(drawing: Drawing, outcome: Outcome, path: Path) -> None:
    assert outcome.goals is not None
    positions = outcome.trace[0, : outcome.steps[0, 0] + 1, 0, : drawing.frame_size]
    path.write_text(drawing.replay_page(positions, outcome.goals[0, 0]), encoding="utf-8")


def _write_video(task: Task, outcome: Outcome, index: int, row: Row, path: Path) -> None:
    from fastfocus.reporting import video

    seen = outcome.trace[index, : outcome.steps[index, 0] + 1, 0]
    scene = task.scene(seen, None if outcome.goals is None else outcome.goals[index, 0])
    lane = Lane.of(row)
    caption = f"seed {lane.seed}, {_policy_name(lane)}, at step {row['step']:,}"
    video.write(scene, path, caption, lane.offline_sweep)


def evaluate_run(
    path: str | os.PathLike[str],
    *,
    episodes: int = 100,
    physics: str = "auto",
    env: Any = None,
    checkpoints: Sequence[int | str] = (),
    seeds: Sequence[int] = (),
    replay: bool = False,
    video: bool = False,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> EvaluationResult:
    """Scores a run's fine-tuned policies and its last pretrained ones, or one checkpoint.

    Starts and goals depend on the seed alone, so policies and engines can be compared in pairs.
    """
    devices.prepare(Options())
    source = policies(Path(path).expanduser())
    changes = {"checkpoints": checkpoints, "evaluation.episodes": episodes}
    given = with_env_object(env, {})
    env = given.pop("env")
    physics = given.pop("physics", physics) if physics == "auto" else physics
    config = override(config_of(source), changes | given | {"physics": resolve_physics(physics)})
    check_ranges(config)
    seeds = np.ravel(seeds).tolist()
    offline = sorted({each.step for each in source.snapshots if each.lane.phase == "offline"})
    steps = fork_steps(config, offline)
    saved = [each for each in source.snapshots if each.lane.phase == "online" or each.step in steps]
    if missing := set(seeds) - {each.lane.seed for each in saved}:
        raise InputError(f"{path} has no policy of seed {min(missing)}.")
    saved = [each for each in saved if not seeds or each.lane.seed in seeds]
    task = task_of(source, env)
    task.require(replay=replay, video=video, physics=physics == "mjx")
    parent = source.path / "evaluations" if source.run else Path("runs")
    asked: list[Any] = [
        task.identity(),
        [(os.path.relpath(each.path, parent), each.row) for each in saved],
    ]
    asked += [each for each in (task.code(), given) if each]
    name = f"{config.physics}-{config.evaluation.episodes}-{short_hash(asked)}"
    output, display = Output(out or parent / name, "evaluate"), Display(quiet)
    first_seed = min(each.lane.seed for each in saved)
    filmed = [(x.lane, x.step) for x in saved if video and x.lane.seed == first_seed]
    films = {key: f"{key[0]}_step-{key[1]}.gif" for key in filmed[-_MOST_VIDEOS:]}
    output.require_free("evaluations.csv", *["replay.html"] * replay, *films.values())
    folder, drawing = output.folder, task.drawing if replay else None
    evaluator = Evaluator(Job(config, task), whole_trace=replay or video)
    rows: list[Row] = []
    outcomes = []
    with (
        output.writing(name) as scratch,
        display.progress("Evaluating", len(saved), "policies") as show,
    ):
        show(0)
        for own, outcome in evaluator.play_saved(
            saved, Stream.RESCORING, config.evaluation.episodes
        ):
            if drawing and not rows:
                _write_replay(drawing, outcome, scratch / "replay.html")
            for index, row in enumerate(own):
                if film := films.get((Lane.of(row), row["step"])):
                    _write_video(task, outcome, index, row, scratch / film)
            rows += own
            outcomes.append((outcome.success, outcome.returns))
            show(len(rows))
        write_csv(scratch / "evaluations.csv", COLUMNS["evaluations"], rows)
    display.console.print(_sheet(task, rows))
    if replay:
        display.say(f"The first episode of {saved[0].lane}: {folder / 'replay.html'}")
    for file in (videos := [folder / film for film in films.values()]):
        display.say(f"Video: {file}")
    display.say(f"Written to {folder}")
    success, returns = map(np.concatenate, zip(*outcomes, strict=True))
    return EvaluationResult(folder, as_arrays(rows), success, returns, videos)
