"""Whether an accelerator's answers are right. `gpu.py` runs each of these."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from features import as_command, wall
from measuring import Result, show, wait_for_turn

import fastfocus
from fastfocus.reporting.statistics import mean

ROOT = Path(__file__).parents[1]
TESTS = (
    "tests/physics/test_engines.py::test_one_step_matches_d4rl",
    "tests/agents/test_wsrl_parity.py",
)


def tests() -> Result:
    # The tests keep to the CPU unless this is set; empty lets JAX choose.
    env = os.environ | {"JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "")}
    line = [sys.executable, "-m", "pytest", "-q", *TESTS]
    output = subprocess.run(line, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True).stdout
    print(output, file=sys.stderr)
    return {"result": output.splitlines()[-1]}


def trained(options: dict[str, object], out: Path, cache: str) -> Result:
    """Runs `train`, with the data and programs that are in the folder `cache`."""
    seconds, _ = wall(as_command("train", [], options | {"out": out.resolve()}), cache)
    run = fastfocus.Run(out)
    table, row = run.evaluations, {"physics": run.config.physics, "seconds": seconds}
    for phase, name in (("offline", "pretrained"), ("online", "fine-tuned")):
        steps = np.where(table["phase"] == phase, table["step"], -1)
        row[name] = mean(table["success"][steps == steps.max()]).text(".2f")
    return row


def agree(*runs: Path) -> Result:
    one, other = ([fastfocus.Run(x).table(y).read() for y in ("training", "audit")] for x in runs)
    return {"two runs agree bit for bit": one == other}


def fixture(out: Path) -> Result:
    """A small run, twice and with nothing shared. The first can become the tests' fixture."""
    options: dict[str, object] = {"config": ROOT / "tests/data/from-gpu.toml"}

    def cold(name: str) -> None:
        with tempfile.TemporaryDirectory() as cache:
            trained(options, out / name, cache)

    with ThreadPoolExecutor() as pool:
        list(pool.map(cold, ("fixture", "fixture-again")))
    return agree(out / "fixture", out / "fixture-again")


def main(
    check: Literal["tests", "fixture", "main-mjx", "main"],
    out: Path = Path("runs/gpu"),
    rehearse: bool = False,
    json: bool = False,
) -> None:
    """Runs one check.

    Args:
        check: main is the default job, cold and then with its cache. main-mjx runs it on MJX.
        out: The folder for the runs that it makes.
        rehearse: A tiny job in place of the default one.
        json: Print one line of JSON.
    """
    tiny = {"config": ROOT / "tests/data/tiny.toml", "data.rows": 3003}
    job: dict[str, object] = tiny if rehearse else {"seeds": 16}
    with tempfile.TemporaryDirectory() as cache:
        if check == "main":
            result = trained(job, out / check, cache)
            result["seconds with the cache"] = trained(job, out / "again", cache)["seconds"]
            result |= agree(out / check, out / "again")
        elif check == "main-mjx":
            result = trained(job | {"physics": "mjx"}, out / check, cache)
        else:
            result = tests() if check == "tests" else fixture(out)
    wait_for_turn()
    show(result, json)


if __name__ == "__main__":
    tyro.cli(main)
