"""Times `report` on many methods and tasks. The runs' tables are made up, at a preset's size."""

import dataclasses
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tyro
from features import wall
from measuring import show

import fastfocus
from fastfocus.agents.interface import METRICS
from fastfocus.config.checking import kept_steps
from fastfocus.config.settings import Config
from fastfocus.runs import code
from fastfocus.runs.folder import DataRecord, Manifest
from fastfocus.runs.lane import Lane
from fastfocus.runs.tables import AUDIT_FIGURES, COLUMNS, Row
from fastfocus.tasks.antmaze.ogbench import OGBENCH_TASKS
from fastfocus.tasks.registry import find_task

_PERIOD = 400


def _rows(
    config: Config, lane: Lane, skill: float, random: np.random.Generator
) -> Iterator[tuple[str, Row]]:
    online = lane.phase == "online"
    phase, fails = config.online if online else config.offline, online and random.random() < 0.01
    for step in range(phase.eval_every, phase.steps + 1, phase.eval_every):
        success = random.binomial(20, skill * (online + step / phase.steps) / 2) / 20
        values = dict.fromkeys(("success", "return", "q_start", "discounted_return"), success)
        yield "evaluations", lane.columns | values | {"step": step, "episodes": 20}
    for step in range(config.log_every, phase.steps + 1, config.log_every):
        values = dict(zip(METRICS, random.random(8, "f4"), strict=True))
        health = "diverged" if fails and step > phase.steps / 2 else "ok"
        yield "training", lane.columns | values | {"step": step, "health": health}
    for step in range(_PERIOD, phase.steps * online, _PERIOD):
        values = dict.fromkeys(("ratio", "share"), random.choice(config.road.arms))
        yield "mixing", lane.columns | values | {"step": step, "reward": random.random()}
    for step, head in itertools.product(kept_steps(config) * (not online), range(config.heads)):
        values = dict(zip(AUDIT_FIGURES, random.random(5), strict=True))
        yield "audit", values | {"seed": lane.seed, "step": step, "head": head}


def _write_run(path: Path, config: Config, name: str, random: np.random.Generator) -> None:
    task, run, skill = find_task(name), fastfocus.Run(path), random.uniform(0.3, 1)
    lanes = [
        Lane(x, *rest)
        for rest in ((), (config.offline.steps, "all", "road"))
        for x in config.seed_list
    ]
    data = DataRecord("", "generated", config.data.rows, name)
    manifest = Manifest(config, task, data, code=code.current(config, task), finished=True)
    run.write(dataclasses.replace(manifest, waves={"wave-0": tuple(lanes)}))
    rows = [each for lane in lanes for each in _rows(config, lane, skill, random)]
    for table in COLUMNS:
        run.table(table).append([row for own, row in rows if own == table])


def main(
    config: str = "paper",
    methods: int = 10,
    tasks: int = 15,
    seeds: int = 16,
    folder: Path | None = None,
    json: bool = False,
) -> None:
    """Prints the command's seconds and its peak memory.

    Args:
        config: The preset whose numbers of steps and evaluations the runs have.
        methods: Each has a run on every task.
        tasks: At most 45.
        seeds: In each run.
        folder: Keep the runs and the report here, and use those that it already has.
        json: Print one line of JSON.
    """
    with tempfile.TemporaryDirectory() as scratch:
        place, random, runs = folder or Path(scratch), np.random.default_rng(0), []
        for method, task in itertools.product(range(methods), OGBENCH_TASKS[:tasks]):
            runs.append(path := (place / f"{method}-{task}").resolve())
            settings = fastfocus.load_config(config, seeds=seeds, label=f"method {method}")
            if not path.exists():
                _write_run(path, settings, task, random)
        line = [
            sys.executable,
            "-m",
            "fastfocus.report",
            *runs,
            "--out",
            (place / "report").resolve(),
        ]
        seconds, gigabytes = wall(list(map(str, line)), scratch)
    show({"seconds": seconds, "peak_gigabytes": gigabytes}, json)


if __name__ == "__main__":
    tyro.cli(main)
