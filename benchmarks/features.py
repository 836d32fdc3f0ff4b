"""Each command and the Python function behind it, timed from a cold start."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measuring import Result

SIZES = {
    "small": {
        "rows": 20_000,
        "seeds": 1,
        "offline.steps": 100,
        "online.steps": 4800,
        "episodes": 2,
    },
    "large": {
        "rows": 1_000_000,
        "seeds": 12,
        "offline.steps": 400,
        "online.steps": 6400,
        "episodes": 4,
    },
}
_FUNCTIONS = {
    "data generate": "generate_dataset",
    "data inspect": "inspect_dataset",
    "train": "train_run",
    "audit": "audit_checkpoints",
    "finetune": "finetune_run",
    "evaluate": "evaluate_run",
    "report": "write_report",
}


def as_command(name: str, positional: list[str], options: dict[str, Any]) -> list[str]:
    flags = [
        word
        for key, value in options.items()
        for word in (f"--{key}", *(value if isinstance(value, list) else [value]))
    ]
    return [sys.executable, "-m", *f"fastfocus.{name}".split(), *positional, *map(str, flags)]


def as_python(name: str, positional: list[str], options: dict[str, Any]) -> list[str]:
    return [
        sys.executable,
        "-c",
        f"import fastfocus; fastfocus.{_FUNCTIONS[name]}(*{positional}, **{options})",
    ]


def wall(line: list[str], folder: str, status: int = 0) -> tuple[float, float]:
    """Seconds and peak gigabytes. The cache of data and programs is the folder's own."""
    env = os.environ | {"FASTFOCUS_CACHE": os.path.join(folder, "cache")}
    began = time.perf_counter()
    with open(os.path.join(folder, "output.txt"), "w+") as output:
        process = subprocess.Popen(line, cwd=folder, env=env, stdout=output, stderr=output)
        _, ended, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ended)
        if process.returncode != status:
            output.seek(0)
            raise RuntimeError(f"{line} failed:\n{output.read()}")
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def _steps(size: dict[str, int]) -> list[tuple[str, list[str], dict[str, Any]]]:
    training = {key: size[key] for key in ("seeds", "offline.steps", "online.steps")}
    return [
        ("data generate", [], {"rows": size["rows"], "out": "data.hdf5"}),
        ("data inspect", ["data.hdf5"], {"plot": "coverage.png"}),
        (
            "train",
            [],
            {
                "dataset": "data.hdf5",
                "out": "run",
                "evaluation.final_episodes": size["episodes"],
                **training,
            },
        ),
        ("audit", ["run"], {}),
        ("finetune", ["run"], {"pools": ["low", "high"]}),
        ("evaluate", ["run"], {"episodes": size["episodes"]}),
        ("report", ["run"], {}),
    ]


def features() -> Iterator[Result]:
    for size_name, size in SIZES.items():
        with (
            tempfile.TemporaryDirectory() as by_command,
            tempfile.TemporaryDirectory() as by_python,
        ):
            for step in _steps(size):
                seconds, peak = wall(as_command(*step), by_command)
                yield {
                    "feature": step[0],
                    "size": size_name,
                    "command (s)": seconds,
                    "Python (s)": wall(as_python(*step), by_python)[0],
                    "peak GB": peak,
                }


def main_job(out: Path) -> Iterator[Result]:
    """Cold; then a second start, with data and programs cached, up to its first update.

    The run is left in `out`.
    """
    first_update = {
        "seeds": 16,
        "offline.steps": 1,
        "online.steps": 0,
        "evaluation.final_episodes": 1,
        "focus.samples": 512,
    }
    online = first_update | {"online.warmup": 8, "online.steps": 16, "task.episode_steps": 5}
    cases = [
        ("`train --seeds 16`, cold", as_command("train", [], {"seeds": 16, "out": "main"}), 0),
        ("the same again, finished", as_command("train", [], {"seeds": 16, "out": "main"}), 0),
        (
            "a second start: one update, evaluated and audited",
            as_command("train", [], first_update),
            0,
        ),
        *(
            (
                f"up to the first online update, {name}",
                as_command("train", [], online | {"out": name}),
                0,
            )
            for name in ("compiling", "cached")
        ),
        ("`--help`", as_command("train", ["--help"], {}), 0),
        ("refusing `--seeds 0`", as_command("train", [], {"seeds": 0}), 2),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, line, status in cases:
            seconds, peak = wall(line, folder, status)
            yield {"job": name, "seconds": seconds, "peak GB": peak}
        shutil.copytree(Path(folder, "main"), out / "main", dirs_exist_ok=True)
