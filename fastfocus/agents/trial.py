"""Traces a user's learner before any work is done, so that a mistake in it shows at once."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import partial_eval

from fastfocus.agents.interface import UpdateContext
from fastfocus.agents.model import Model, whole_pool
from fastfocus.errors import InputError
from fastfocus.replay.buffer import BatchForm, Buffer
from fastfocus.transitions import row_width

_ROWS = 7
_EXTRAS = {"returns", "next_actions"}


def try_learner(model: Model, needs_pool: bool) -> None:
    """`model` holds shapes. `needs_pool` says that some lane restricts the heads of its targets."""
    learner, pool, key = model.learner, whole_pool(model.learner), jax.random.key(0)
    name = f"the learner '{learner.settings.kind}'"
    for at, leaf in jax.tree.leaves_with_path(model.state):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) or not leaf.size:
            raise InputError(
                f"In {name}, state{jax.tree_util.keystr(at)} is a random key or an empty array, "
                "which a checkpoint cannot hold. Every method that needs a key is given one."
            )
    if odd := {*learner.extra_columns(False), *learner.extra_columns(True)} - _EXTRAS:
        raise InputError(f"In {name}, `extra_columns` names '{min(odd)}', which no batch has.")

    def update(pool: jax.Array | None, model: Model, online: bool) -> object:
        buffer = Buffer.empty(_ROWS, row_width(learner.observation_size, learner.action_size))
        index = jnp.zeros((1,) * online + (_ROWS,), int)
        batch = buffer.batch(index, BatchForm.of(learner, online))
        return model.update(key, batch, UpdateContext(online, jnp.int32(0), pool))

    def others(model: Model) -> None:
        observations = jnp.zeros((_ROWS, learner.observation_size))
        model.act(observations, key, explore=True)
        for target in {False, pool is not None}:
            model.q(observations, model.act(observations), target)
        model.start_finetuning(key)

    jax.eval_shape(others, model)
    traced = jax.make_jaxpr(update, static_argnums=2)
    traced(pool, model, False)
    program = traced(None if pool is None else pool[None], model, True).jaxpr
    if needs_pool and not _reads(program, 0):
        raise InputError(
            f"Pools would change nothing, since {name} never reads `context.pool`. Form its TD "
            "targets with `self.target_heads`."
        )


def _reads(program: Any, argument: int) -> bool:
    """Whether any result depends on this argument."""
    return partial_eval.dce_jaxpr(program, [True] * len(program.outvars))[1][argument]
