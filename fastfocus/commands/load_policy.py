"""Loads one lane's policy and critic from a run, for the user's own code."""

import os
from pathlib import Path
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp

from fastfocus.agents.model import Model
from fastfocus.config.loading import override
from fastfocus.config.options import Options
from fastfocus.config.variants import sweep_points
from fastfocus.errors import InputError
from fastfocus.lanes import devices
from fastfocus.lanes.layout import take
from fastfocus.runs import snapshots
from fastfocus.runs.folder import Run
from fastfocus.runs.lane import Lane
from fastfocus.runs.snapshots import Snapshot
from fastfocus.scheduling.job import Job, knobs_of
from fastfocus.scheduling.sources import config_of, policies, task_of


class Policy(flax.struct.PyTreeNode):
    """A pytree whose methods are pure, so they work under `jit`, `vmap` and `grad`.

    Observations and actions are in the environment's own units, with any leading axes.
    """

    model: Model
    centre: jax.Array
    radius: jax.Array
    lane: Lane = flax.struct.field(pytree_node=False)
    step: int = flax.struct.field(pytree_node=False)

    def _array(self, what: str, values: Any, size: int) -> jax.Array:
        values = jnp.asarray(values, jnp.float32)
        if values.shape[-1:] != (size,):
            raise InputError(f"The {what} have the shape {values.shape}, not (..., {size}).")
        return values

    def act(self, observations: Any, key: jax.Array | None = None) -> jax.Array:
        """(..., actions), as in evaluation. Given a `key`, it explores as in fine-tuning."""
        observations = self._array(
            "observations", observations, self.model.learner.observation_size
        )
        return _act(self, observations, key)

    def q(self, observations: Any, actions: Any) -> jax.Array:
        """(heads, ...), in the units of the run's transformed rewards."""
        observations = self._array(
            "observations", observations, self.model.learner.observation_size
        )
        return _q(
            self, observations, self._array("actions", actions, self.model.learner.action_size)
        )


@jax.jit
def _act(policy: Policy, observations: jax.Array, key: jax.Array | None) -> jax.Array:
    return policy.centre + policy.radius * policy.model.act(observations, key, key is not None)


@jax.jit
def _q(policy: Policy, observations: jax.Array, actions: jax.Array) -> jax.Array:
    radius = jnp.where(policy.radius > 0, policy.radius, 1)
    return policy.model.q(observations, (actions - policy.centre) / radius)


def _narrowed(saved: list[Snapshot], name: str, wanted: Any, path: Path) -> list[Snapshot]:
    def value(each: Snapshot) -> Any:
        return each.step if name == "step" else getattr(each.lane, name)

    if found := [each for each in saved if value(each) == wanted]:
        return found
    others = [x for x in dict.fromkeys(map(value, saved)) if x not in (None, "")]
    has = f"It has: {', '.join(map(repr, others))}." if others else "It has none."
    raise InputError(f"{path} has no such policy with {name}={wanted!r}. {has}")


def _chosen(saved: list[Snapshot], wanted: dict[str, Any], path: Path) -> Snapshot:
    """The latest: fine-tuned if any is, from the last checkpoint, at the last step."""
    for name, value in wanted.items():
        saved = saved if value is None else _narrowed(saved, name, value, path)

    def lateness(each: Snapshot) -> tuple[int, int]:
        if each.lane.checkpoint is None:
            return -1, each.step
        # Under --by-cv each seed has checkpoints of its own, and a later one is no better.
        return 0 if each.lane.by_cv else each.lane.checkpoint, each.step

    latest = max(map(lateness, saved))
    saved = [each for each in saved if lateness(each) == latest]
    for name in ("seed", "offline_sweep", "pool", "mixing", "sweep", "by_cv"):
        if len(values := list(dict.fromkeys(getattr(each.lane, name) for each in saved))) > 1:
            listed = ", ".join(map(repr, values[:20]))
            raise InputError(f"{path} has several policies. Give {name}= one of: {listed}.")
    return saved[0]


def load_policy(
    run: str | os.PathLike[str],
    seed: int | None = None,
    *,
    phase: str | None = None,
    step: int | None = None,
    checkpoint: int | None = None,
    pool: str | None = None,
    mixing: str | None = None,
    sweep: str | None = None,
    offline_sweep: str | None = None,
    by_cv: str | None = None,
    env: Any = None,
) -> Policy:
    """The latest policy of a run, or of a checkpoint of ours or WSRL's, that matches what is given.

    The keywords are the columns of the run's tables. `env` is needed for WSRL's checkpoints, and
    for a task that was given to an earlier process as an object.
    """
    devices.prepare(Options())
    source = policies(path := Path(run).expanduser())
    job = Job(override(config_of(source), {"physics": "mujoco"}), task_of(source, env))
    saved = list(source.snapshots)
    if Run(path).exists:
        saved += snapshots.of_run(Run(path), "online")

    def point(text: str | None) -> str | None:
        """As the tables spell it, so that 1e-4 finds 0.0001."""
        return text and " or ".join(sweep_points(job.config, text.split()))

    wanted = {"seed": seed, "phase": phase, "checkpoint": checkpoint, "by_cv": by_cv}
    wanted |= {"pool": pool, "mixing": mixing, "sweep": point(sweep)}
    wanted |= {"offline_sweep": point(offline_sweep), "step": step}
    chosen = _chosen(saved, wanted, path)
    state = take(snapshots.load([chosen], job.template.replace(moments=None)), 0)
    model = Model(job.learner, state, knobs_of(job.config, chosen.lane))
    centre, radius = (jnp.asarray(x, jnp.float32) for x in (job.env.centre, job.env.radius))
    return Policy(jax.device_put(model), centre, radius, chosen.lane, chosen.step)
