"""`data generate`."""

import hashlib
import os
from pathlib import Path
from typing import Any

import jax

from fastfocus.agents.model import Model
from fastfocus.config import settings
from fastfocus.config.checking import check
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.datasets import generating
from fastfocus.errors import InputError
from fastfocus.files import is_writable
from fastfocus.lanes.layout import take
from fastfocus.runs import snapshots
from fastfocus.scheduling.generating import generate
from fastfocus.scheduling.job import Job, controlled, knobs_of
from fastfocus.scheduling.replay_data import replay_data
from fastfocus.scheduling.sources import config_of, policies, task_of
from fastfocus.tasks.interface import Collector, Task
from fastfocus.tasks.registry import find_task
from fastfocus.tasks.rollouts import random_collector

_DEFAULT_ENV = "antmaze-umaze"


def _saved_policy(path: Path, env: Any) -> tuple[Task, Collector]:
    """The first seed's latest policy, exploring."""
    source = policies(path)
    job = Job(override(config_of(source), {"physics": "mujoco"}), task_of(source, env))
    state = take(snapshots.load(source.snapshots[:1], job.template.replace(moments=None)), 0)
    model = Model(job.learner, state, knobs_of(job.config, source.snapshots[0].lane))
    digest = hashlib.sha256(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(model)))
    digest.update(job.learner.code.encode())
    return job.task, Collector(
        f"saved policy {digest.hexdigest()[:16]}",
        lambda key, observation, _: model.act(observation, key, explore=True),
    )


def _collector(policy: str, env: Any) -> tuple[Task, Collector]:
    if policy not in ("walker", "random") and not policy.endswith(".npz"):
        return _saved_policy(Path(policy).expanduser(), env)
    task = find_task(env or _DEFAULT_ENV)
    if policy == "random":
        return task, random_collector(task.spaces().action_bounds.shape[1])
    own = task.collector() if policy == "walker" else task.collector_from(Path(policy))
    if own is None:
        raise InputError(
            f"The walker steers only the ant. For {task.name}, give --policy random or RUN."
        )
    return task, own


def generate_dataset(
    env: Any = None,
    *,
    rows: int = settings.Data.rows,
    seed: int = settings.Data.seed,
    noise: float | None = None,
    linger: int | None = settings.Data.linger,
    policy: str | os.PathLike[str] = "walker",
    replay: str | os.PathLike[str] | None = None,
    physics: str = settings.Data.physics,
    goal: str = settings.TaskSettings.goal,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Path:
    """Writes a dataset in D4RL's layout, to `out` or to the cache, and returns its path.

    With `replay`, the rows are those of that run's replay buffer, up to `rows` of them.
    """
    data = {"rows": rows, "seed": seed, "noise": noise or 0, "linger": linger, "physics": physics}
    config = check(override(settings.Config(), {"data": data, "task.goal": goal}))
    if out and Path(out).suffix.lower() == ".npz":
        raise InputError("Generated data is written as HDF5. Give --out a name that ends in .hdf5.")
    chosen = {
        "linger": linger is not None,
        "physics": physics == "mjx",
        "goal": goal != settings.TaskSettings.goal,
    }
    with controlled(Options(quiet=quiet)) as controls:
        recipe: generating.Rows
        if replay is None:
            task, collector = _collector(os.fspath(policy), env)
            if noise is None and task.collector():
                config = override(config, {"data.noise": task.data_noise})
            task.require(**chosen)
            recipe = generating.Recipe(task, config.data, config.task.goal, collector)
        else:
            chosen |= {"seed": seed != 0, "noise": noise is not None, "policy": policy != "walker"}
            if any(chosen.values()):
                option = max(chosen, key=chosen.__getitem__)
                raise InputError(f"--replay copies stored rows, so --{option} does not apply.")
            recipe = replay_data(Path(replay).expanduser(), env, config.data.rows)
        path = Path(out).expanduser() if out else generating.cache_path(recipe)
        if not (out or generating.recipe_of(path) or is_writable(path.parent)):
            raise InputError(
                f"Cannot write to the cache, {path.parent}. Give --out, or set FASTFOCUS_CACHE."
            )
        generate(controls, recipe, path, ours=not out)
        controls.display.say(f"{recipe.rows:,} generated rows of {recipe.task.name} are in {path}")
    return path
