"""Where the main job's time goes, apart from learning: around the C engine, and to the disk."""

import collections
import os
import tempfile
import time
from typing import Any

import tyro
from measuring import Result, show
from mujoco.batch import Batch

import fastfocus
from fastfocus.blocks import cores
from fastfocus.datasets import generating
from fastfocus.runs.checkpoints import Saver
from fastfocus.scheduling.evaluation import Evaluator
from fastfocus.scheduling.job import Job

_seconds: dict[str, float] = collections.defaultdict(float)
_stages = ["other"]


def _time_stage(owner: Any, method: str, name: str) -> None:
    original = getattr(owner, method)

    def timed(*args: Any, **kwargs: Any) -> Any:
        began, nested = time.perf_counter(), name in _stages
        _stages.append(name)
        try:
            return original(*args, **kwargs)
        finally:
            _stages.pop()
            _seconds[name] += 0 if nested else time.perf_counter() - began

    setattr(owner, method, timed)


def _time_engine() -> None:
    """All that a bare loop would spend: the time in `Batch.step`, by its share of the cores."""
    original = Batch.step

    def step(batch: Batch, *args: Any, **kwargs: Any) -> None:
        began = time.perf_counter()
        original(batch, *args, **kwargs)
        _seconds[f"engine in {_stages[-1]}"] += (
            (time.perf_counter() - began) * batch.nthread / cores()
        )

    Batch.step = step


def _row(name: str, total: float | None) -> Result:
    return {
        "stage": name,
        "seconds": _seconds[name],
        "% of the job": total and 100 * _seconds[name] / total,
        "% of it inside the engine": 100 * _seconds[f"engine in {name}"] / _seconds[name] or None,
    }


def measure() -> Result:
    _time_engine()
    _time_stage(generating, "generate", "generation")
    _time_stage(Evaluator, "play", "evaluation")
    for owner, method in ((Job, "log"), (Saver, "save"), (Saver, "wait")):
        _time_stage(owner, method, "logging and saving")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FASTFOCUS_CACHE"] = folder
        began = time.perf_counter()
        fastfocus.train_run(seeds=16, out=os.path.join(folder, "run"), quiet=True)
        total = time.perf_counter() - began
        rows = [_row(name, total) for name in ("generation", "evaluation", "logging and saving")]
        for _ in range(2):
            _seconds.clear()
            fastfocus.evaluate_run(os.path.join(folder, "run"), episodes=20, quiet=True)
        again = _row("evaluation", None) | {"stage": "`evaluate`, once compiled"}
    return {"rows": [*rows, {"stage": "the whole job", "seconds": total}, again]}


def main(json: bool = False) -> None:
    """Run the main job from Python with timers on. Compilation is included."""
    show(measure(), json)


if __name__ == "__main__":
    tyro.cli(main)
