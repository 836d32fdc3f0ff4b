"""What the benchmarks share: steady-state rates, the matrix ceiling, and running one another."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

Result = dict[str, Any]
# The work that the algorithm needs at the paper's size, whatever an implementation spends.
USEFUL_FLOP = {"offline": 26.4e9, "online": 30e9}


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(action())
    return time.perf_counter() - began


def steady_rate(advance: Callable[[int], object], seconds: float, longest: int = 1000) -> Result:
    """`advance(n)` takes n steps. The rate is over calls of about 2 s, like the trainer's."""
    # A peer whose first step changes the types of its state compiles again in its second.
    first, second, single = (timed(lambda: advance(1)) for _ in range(3))
    trial = min(max(int(0.2 / single), 1), longest)
    each = timed(lambda: advance(trial)) / trial if trial > 1 else single
    count = min(max(int(min(seconds, 2) / each), 1), longest)
    steps, spent = 0, 0.0
    while spent < seconds * 0.9:
        spent += timed(lambda: advance(count))
        steps += count
    return {"steps_per_second": steps / spent, "compile_seconds": max(first, second) - single}


def matrix_ceiling() -> float:
    """FLOP/s of a large float32 product at the default precision: the best of ten."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    return 2 * size**3 / min(timed(lambda: product(matrix, matrix)) for _ in range(10))


def show(result: Result, as_json: bool) -> None:
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {x}" for key, x in result.items()))


def run_script(name: str, *arguments: object) -> Result:
    """Runs another benchmark in a process of its own, so that nothing is already compiled."""
    line = [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(line, text=True).splitlines()[-1])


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
