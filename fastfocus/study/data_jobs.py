"""Generating and inspecting datasets, and training the walker."""

import dataclasses
import hashlib
import os
from pathlib import Path

import jax
import numpy as np

from fastfocus.config import settings
from fastfocus.config.checking import check
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.datasets import checks, generating, walker
from fastfocus.datasets.loading import choose_task, locate, read_dataset
from fastfocus.errors import InputError
from fastfocus.files import is_writable, one_writer, writable_folder
from fastfocus.loop import walker as walker_training
from fastfocus.loop.lanes import take
from fastfocus.reporting.display import Display
from fastfocus.runs import snapshots
from fastfocus.sim.antmaze import overturned
from fastfocus.sim.model import ACTION_SECONDS
from fastfocus.sim.tasks import MazeTask, Task, build_env, find_task, require_ant_maze
from fastfocus.study.bench import Bench
from fastfocus.study.launch import Launch
from fastfocus.study.sources import config_of, policies, task_of

_DEFAULT_ENV = "antmaze-umaze"


def _saved_policy(path: Path, env: str | None) -> tuple[Task, generating.Source]:
    """The first seed's latest policy, sampled."""
    source = policies(path)
    bench = Bench(override(config_of(source), {"physics": "mujoco"}), task_of(source, env))
    model = take(snapshots.load(source.snapshots[:1], bench.template.model), 0)
    digest = hashlib.sha256(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(model)))

    def act(key: jax.Array, observation: jax.Array, _: object) -> jax.Array:
        noise = jax.random.normal(key, (bench.env.action_size,))
        return model.policy(bench.networks, observation).sample(noise)[0]

    return bench.task, generating.Source(f"saved policy {digest.hexdigest()[:16]}", act)


def _collector(policy: str, env: str | None) -> tuple[Task, generating.Source]:
    if policy not in ("walker", "random") and not policy.endswith(".npz"):
        return _saved_policy(Path(policy).expanduser(), env)
    task = find_task(env or _DEFAULT_ENV)
    if policy == "random":
        return task, generating.random_source(
            build_env(task, settings.Task(), "mujoco").action_size
        )
    if not isinstance(task, MazeTask):
        raise InputError(
            f"The walker steers only the ant. For {task.name}, give --policy random or RUN."
        )
    return task, generating.walker_source(walker.SHIPPED if policy == "walker" else Path(policy))


def generate_dataset(
    env: str | None = None,
    *,
    rows: int = settings.Data.rows,
    seed: int = settings.Data.seed,
    noise: float | None = None,
    linger: int | None = settings.Data.linger,
    policy: str | os.PathLike[str] = "walker",
    physics: str = settings.Data.physics,
    goal: str = settings.Task.goal,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Path:
    """Writes a dataset in D4RL's layout, to `out` or to the cache, and returns its path."""
    data = {"rows": rows, "seed": seed, "noise": noise or 0, "linger": linger, "physics": physics}
    config = check(override(settings.Config(), {"data": data, "task.goal": goal}))
    if out and Path(out).suffix.lower() == ".npz":
        raise InputError("Generated data is written as HDF5. Give --out a name that ends in .hdf5.")
    with Launch(Options(quiet=quiet)) as launch:
        task, source = _collector(os.fspath(policy), env)
        if noise is None and isinstance(task, MazeTask):
            config = override(config, {"data.noise": settings.Data.noise})
        require_ant_maze(
            task,
            linger=linger is not None,
            physics=physics == "mjx",
            goal=goal != settings.Task.goal,
        )
        recipe = generating.Recipe(task, config.data, config.task.goal, source)
        path = Path(out).expanduser() if out else recipe.cache_path()
        if not (out or generating.recipe_of(path) or is_writable(path.parent)):
            raise InputError(
                f"Cannot write to the cache, {path.parent}. Give --out, or set FASTFOCUS_CACHE."
            )
        with launch.generating(recipe) as report:
            generating.generate(recipe, path, report, ours=not out)
        launch.display.say(f"{config.data.rows:,} generated rows of {task.name} are in {path}")
    return path


@dataclasses.dataclass(frozen=True)
class Inspection:
    transitions: int
    rewarded: int
    # Empty if the rows are out of order.
    episode_returns: np.ndarray
    # In a maze: for a sample of rows, how far our simulator's next row is from the stored one.
    one_step_errors: np.ndarray | None = None


def _plot_coverage(path: Path, task: MazeTask, xy: np.ndarray, rewarded: np.ndarray) -> None:
    from fastfocus.reporting import maze_figures, style

    if path.suffix not in (".png", ".pdf", ".svg"):
        raise InputError("--plot must end in .png, .pdf or .svg.")
    if path.exists() and not style.is_ours(path):
        raise InputError(
            f"{path} is not a figure of ours, and would be replaced. Use another --plot."
        )
    style.save_figure(maze_figures.coverage(task, xy, rewarded), path)


def inspect_dataset(
    path: str | os.PathLike[str],
    env: str | None = None,
    *,
    plot: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Inspection:
    """Describes a dataset, then raises InputError if training would refuse it.

    In a maze, `plot` is where to draw the places that the data visits.
    """
    found, display = locate(path, env), Display(quiet)
    data = read_dataset(found, choose_task(found, env), check=False)
    ordered, rewarded = data.disorder is None, data.rewards > 0
    returns = data.episode_returns() if ordered else np.zeros(0)
    lines = {
        "Task": f"{data.task.name} ({data.origin})",
        "Transitions": f"{len(data):,}",
        "Episodes": f"not known: the rows are out of order, first at row {data.disorder}",
        "Rewarded rows": f"{rewarded.sum():,} ({rewarded.mean():.2%})",
    }
    if ordered:
        lines["Episodes"] = f"{len(returns):,}, of mean return {returns.mean():.1f}"
        lines["With a reward"] = f"{(returns > 0).mean():.0%} of episodes"
    errors = None
    if isinstance(data.task, MazeTask):
        errors, xy = checks.one_step_errors(data), data.observations[:, :2]
        speeds = np.linalg.norm(data.next_observations[:, :2] - xy, axis=1) / ACTION_SECONDS
        lines["Overturned rows"] = f"{overturned(data.observations).mean():.1%}"
        lines["Mean speed"] = f"{speeds.mean():.2f} m/s"
        median, high = np.quantile(errors, (0.5, 0.95), method="nearest")
        lines["One-step error"] = f"median {median:.4f}, p95 {high:.4f} against our simulator"
        if plot:
            _plot_coverage(Path(plot).expanduser(), data.task, xy, rewarded)
            lines["Coverage"] = os.fspath(plot)
    for name, text in (*lines.items(), *(("Warning", warning) for warning in data.warnings)):
        display.say(f"{name:<16}{text}")
    checks.check_rows(found, data)
    if data.obstacle:
        raise InputError(data.obstacle)
    return Inspection(len(data), int(rewarded.sum()), returns, errors)


def train_walker(
    out: str | os.PathLike[str] = "walker.npz",
    *,
    steps: int = 400_000,
    seed: int = 0,
    physics: str = "auto",
    quiet: bool = False,
) -> Path:
    """Trains a walker for `generate_dataset(policy=...)`. The defaults made the shipped one."""
    path = Path(out).expanduser()
    if path.exists() or path.suffix != ".npz":
        raise InputError(f"--out must be a new file whose name ends in .npz, not {path}.")
    if not (1 <= steps <= 50_000_000 and 0 <= seed < 2**31):
        raise InputError(
            "--steps must be from 1 to 50,000,000, and --seed from 0 to 2,147,483,647."
        )
    writable_folder(path.parent)
    display = Display(quiet)
    with display.progress("Walker", steps, "steps") as show:
        show(0)
        actor = walker_training.train(
            steps, seed, physics, lambda done, speed: show(done, f"walks at {speed:.2f} m/s")
        )
    with one_writer(path):
        while path.exists():  # Another process wrote it meanwhile, and neither walker is lost.
            path = path.with_stem(f"{path.stem}-again")
        walker.save(actor, path)
    display.say(f"Written to {path}")
    return path
