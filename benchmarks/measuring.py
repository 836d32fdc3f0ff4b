"""What the benchmarks share: steady-state rates, the matrix ceiling, and running one another."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Result = dict[str, Any]
Name = TypeVar("Name")
# The work that the algorithm needs at the paper's size, whatever an implementation spends.
USEFUL_FLOP = {"offline": 26.4e9, "online": 30e9}

# Set for a benchmark that `side_by_side` started, which prints it when it has compiled.
_WAITING = "FASTFOCUS_BENCHMARK_WAITS"


def wait_for_turn() -> None:
    """Call it between compiling and timing."""
    if os.environ.pop(_WAITING, None):
        print(_WAITING, flush=True)
        input()


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(action())
    return time.perf_counter() - began


def steady_rate(advance: Callable[[int], object], seconds: float, longest: int = 1000) -> Result:
    """`advance(n)` takes n steps. The rate is over calls of about 2 s, like the trainer's."""
    # A peer whose first step changes the types of its state compiles again in its second.
    first, second = (timed(lambda: advance(1)) for _ in range(2))
    wait_for_turn()
    single = timed(lambda: advance(1))
    trial = min(max(int(0.2 / single), 1), longest)
    each = timed(lambda: advance(trial)) / trial if trial > 1 else single
    count = min(max(int(min(seconds, 2) / each), 1), longest)
    steps, spent = 0, 0.0
    while spent < seconds * 0.9:
        spent += timed(lambda: advance(count))
        steps += count
    return {"steps_per_second": steps / spent, "compile_seconds": max(first, second) - single}


def matrix_ceiling() -> float:
    """A CPU's FLOP/s in a large float32 product: the best of ten."""
    size = 2048
    matrix, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    return 2 * size**3 / min(timed(lambda: product(matrix, matrix)) for _ in range(10))


def random_batch(rows: int, **more: tuple[int, ...]) -> dict[str, jax.Array]:
    """For a peer's learner, with the ant's sizes. `more` has the shapes of other fields."""
    vectors = {"observations": (29,), "next_observations": (29,), "actions": (8,)}
    shapes = {**vectors, "rewards": (), "masks": (), **more}
    random = np.random.default_rng(0)
    return jax.device_put({x: random.random((rows, *own), np.float32) for x, own in shapes.items()})


def show(result: Result, as_json: bool) -> None:
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {x}" for key, x in result.items()))


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments), "--json"]


def run_script(name: str, *arguments: object) -> Result:
    """Runs another benchmark in a process of its own, so that nothing is already compiled."""
    return json.loads(subprocess.check_output(script(name, *arguments), text=True).splitlines()[-1])


def side_by_side(lines: Mapping[Name, Sequence[str]]) -> Iterator[tuple[Name, Result]]:
    """Starts all these benchmarks. When all have compiled, each in turn is timed alone.

    They share the cores while they compile, which makes their compile times longer.
    """
    env = os.environ | {_WAITING: "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        started = {}
        for name, line in lines.items():
            started[name] = stack.enter_context(subprocess.Popen(line, env=env, **pipes))
            stack.callback(started[name].kill)
        for process in started.values():
            any(_WAITING in line for line in process.stdout or ())
        for name, process in started.items():
            output, _ = process.communicate("\n")
            failed = {"failed with status": process.returncode}
            yield name, failed if process.returncode else json.loads(output.splitlines()[-1])


def markdown(rows: list[Result]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(key)) for key in columns] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Record:
    """Saves after every row, so that a run that is cut short still leaves what it measured."""

    def __init__(self, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._out, self._tables = out, dict[str, list[Result]]()

    def add(self, group: str, row: Result) -> None:
        self._tables.setdefault(group, []).append(row)
        print(group, row, flush=True)
        (self._out / "results.json").write_text(json.dumps(self._tables, indent=1))
        (self._out / "results.md").write_text(
            "\n".join(f"## {name}\n\n{markdown(rows)}" for name, rows in self._tables.items())
        )
