"""One-step errors of both engines against OGBench's and Gymnasium's own environments."""

import numpy as np
import references
import tyro
from measuring import Result, markdown

from fastfocus import blocks

ENGINES = ("mujoco", "mjx")


def _quantiles(errors: np.ndarray) -> Result:
    return dict(zip(("median", "p95"), np.quantile(errors, (0.5, 0.95)).tolist(), strict=True))


def main(steps: int = 1000, as_accelerator: bool = False) -> None:
    """It needs `pip install ogbench`.

    Args:
        steps: For each maze and robot.
        as_accelerator: Run on the CPU the form of MJX's step that an accelerator would.
    """
    engines = ("mjx",) if as_accelerator else ENGINES
    if as_accelerator:
        blocks.on_cpu = lambda: False
    rows = []
    for size in ("medium", "large", "giant"):
        theirs, name = references.ant_steps(size, steps), f"antmaze-{size}-navigate-singletask-v0"
        for engine in engines:
            errors = references.ant_errors(
                name, engine, theirs.before, theirs.actions, theirs.after
            )
            rows.append({"task": size, "engine": engine} | _quantiles(errors))
    for robot in references.GYMNASIUM_IDS:
        theirs = references.runner_steps(robot, steps)
        for engine in engines:
            ours = references.our_steps(robot, engine, theirs)
            worst = {
                "largest gap, observation": float(np.abs(ours.observation - theirs.after).max()),
                "largest gap, reward": float(np.abs(ours.reward - theirs.rewards).max()),
                "endings that differ": int((ours.terminated != theirs.terminated).sum()),
            }
            errors = references.runner_errors(ours, theirs)
            rows.append({"task": robot, "engine": engine} | _quantiles(errors) | worst)
    print(markdown(rows))


if __name__ == "__main__":
    tyro.cli(main)
