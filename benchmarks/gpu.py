"""The checks and measurements that need an accelerator, as one command."""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tyro
from features import as_command, wall
from measuring import Result, run_script
from run import checkpoint_row, learner, paper, physics_row, record

import fastfocus

ROOT = Path(__file__).parents[1]
PARITY = (
    "tests/sim/test_physics.py::test_one_step_matches_d4rl",
    "tests/agents/test_wsrl_parity.py",
)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Check the accelerator's answers, then time it. Results are saved as they come."""

    # Only these groups: parity, main, transfers, fixture, paper, fine-tuning, physics, audit.
    only: tuple[str, ...] = ()
    # A checkout of WSRL to time beside ours; see wsrl_peer.py.
    wsrl: Path | None = None
    # Tiny sizes, to try the command on a CPU. Its figures mean nothing.
    rehearse: bool = False
    # The folder for the results, and for the run that can become a test fixture.
    out: Path = Path("runs/gpu")


def parity() -> Iterator[Result]:
    # The tests keep to the CPU unless this is set; empty lets JAX choose.
    env = os.environ | {"JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "")}
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n0", *PARITY], cwd=ROOT, env=env, check=False
    )
    yield {"physics and WSRL parity tests": "passed" if ended.returncode == 0 else "FAILED"}


def main_job(options: dict[str, object]) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = wall(
            as_command("train", [], options | {"physics": "mjx", "out": "run"}), folder
        )
        run = fastfocus.Run(Path(folder, "run"))
        table, row = run.evaluations, {"device": run.manifest.device, "seconds": seconds}
    for phase in ("offline", "online"):
        steps = np.where(table["phase"] == phase, table["step"], -1)
        row[f"{phase} success"] = float(table["success"][steps == steps.max()].mean())
    yield row


def transfers(steps: int) -> Iterator[Result]:
    """A count that grows with a chunk's length is a transfer inside it."""
    for count in (steps, 2 * steps):
        result = run_script(
            "learner.py",
            "--config",
            "quick",
            "--phase",
            "online",
            "--physics",
            "mjx",
            "--seeds",
            2,
            "--profile",
            count,
        )
        yield {"steps in the chunk": count, **result}


def fixture(out: Path) -> Iterator[Result]:
    """A small run, twice. The first is the fixture; the second says whether a seed repeats."""
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        for place in (out.resolve() / "fixture", Path(folder, "again")):
            options = {
                "config": ROOT / "tests/data/format-1.toml",
                "physics": "mjx",
                "mixing": "road",
                "out": place,
            }
            wall(as_command("train", [], options), folder)
            tables.append(
                [fastfocus.Run(place).table(name).read() for name in ("training", "audit")]
            )
    yield {"two runs of one seed agree bit for bit": tables[0] == tables[1]}


def fine_tuning(config: str, cases: list[tuple[int, str]]) -> Iterator[Result]:
    for lanes, physics in cases:
        result = learner(config, "online", lanes, "--physics", physics)
        yield {
            "lanes": lanes,
            "at once": result["lanes_at_once"],
            "physics": physics,
            "lane-steps/s": result["lane_steps_per_second"],
            "compile (s)": result["compile_seconds"],
            "peak GB": (result["peak_device_bytes"] or np.nan) / 1e9,
        }


def main(arguments: Arguments) -> None:
    small = arguments.rehearse
    job: dict[str, object] = (
        {"config": ROOT / "tests/data/tiny.toml", "data.rows": 3003} if small else {"seeds": 16}
    )
    cases = [(2, "mjx")] if small else [(192, "mjx"), (16, "mjx"), (16, "mujoco")]
    groups: dict[str, Callable[[], Iterator[Result]]] = {
        "parity": parity,
        "paper": lambda: paper(arguments.wsrl, (1 if small else 16,), ()),
        "physics": lambda: (physics_row("mjx", ants) for ants in ((16,) if small else (16, 8192))),
        "fine-tuning": lambda: fine_tuning("quick" if small else "paper", cases),
        "audit": lambda: iter(
            [checkpoint_row("quick", 2, 2) if small else checkpoint_row("paper", 16, 8)]
        ),
        "transfers": lambda: transfers(2),
        "fixture": lambda: fixture(arguments.out),
        "main": lambda: main_job(job),
    }
    began = time.monotonic()
    record({name: groups[name] for name in arguments.only or groups}, arguments.out)
    print(f"It took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main(tyro.cli(Arguments))
