"""Whether a run's policies succeed as often on MJX as on the C engine, from the same starts."""

from pathlib import Path

import tyro
from measuring import markdown

import fastfocus
from fastfocus.reporting.statistics import mean


def main(run: tyro.conf.Positional[Path], episodes: int = 100) -> None:
    """Scores the fine-tuned and the last pretrained policies on both engines.

    Args:
        run: A run folder.
        episodes: For each policy.
    """
    c, mjx = (
        fastfocus.evaluate_run(run, episodes=episodes, physics=physics, quiet=True)
        for physics in ("mujoco", "mjx")
    )
    rows = []
    for phase, name in (("offline", "pretrained"), ("online", "fine-tuned")):
        chosen = c.policies["phase"] == phase
        seeds = c.policies["seed"][chosen]
        on_c, on_mjx = c.success[chosen], mjx.success[chosen]
        gaps = on_mjx - on_c
        by_seed = [gaps[seeds == seed].mean() for seed in sorted(set(seeds))]
        rows.append(
            {
                "policies": name,
                "C engine": f"{on_c.mean():.3f}",
                "MJX": f"{on_mjx.mean():.3f}",
                "difference, over seeds": mean(by_seed).text("+.3f"),
                "over episodes": mean(gaps.ravel()).text("+.3f"),
                "only on C, only on MJX": f"{(gaps < 0).sum()}, {(gaps > 0).sum()}",
            }
        )
    print(markdown(rows))


if __name__ == "__main__":
    tyro.cli(main)
