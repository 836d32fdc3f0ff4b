"""How far reduced precision moves a trained run's gradients, emulated on any device."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax.flatten_util import ravel_pytree
from measuring import Result, markdown

import fastfocus
from fastfocus.agents.interface import LearnerState
from fastfocus.agents.registry import make_learner
from fastfocus.agents.sac import ActorDraws, Sac
from fastfocus.config.loading import override
from fastfocus.config.settings import Config
from fastfocus.lanes.layout import take
from fastfocus.runs import snapshots
from fastfocus.scheduling.job import Job
from fastfocus.scheduling.sources import stored_data
from fastfocus.transitions import Batch

PRECISIONS = ("tensorfloat32", "float16", "bfloat16")


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Each figure is |gradient - float32's| / |float32's|, in percent, as a mean over batches."""

    # A run of calql, cql or sac.
    run: tyro.conf.Positional[Path]
    # Its first seed's checkpoints at these steps. Empty means all.
    steps: tuple[int, ...] = ()
    batches: int = 16


def _rounded(x: jax.Array) -> jax.Array:
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=10)


@jax.custom_vjp
def _tf32_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Operands are rounded in all three products, and sums are float32."""
    return _rounded(x) @ _rounded(kernel)


_tf32_product.defvjp(
    lambda x, kernel: jax.vjp(jnp.matmul, _rounded(x), _rounded(kernel)),
    lambda backward, slopes: backward(_rounded(slopes)),
)


def _in_tf32(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Hidden layers as a GPU runs them in float32. Output layers ask for full precision."""
    layer = context.module
    if isinstance(layer, nn.Dense) and context.method_name == "__call__" and not layer.precision:
        params = layer.variables["params"]
        return _tf32_product(args[0], params["kernel"]) + params["bias"]
    return call(*args, **kwargs)


def _gradients(config: Config, precision: str) -> Callable[..., Any]:
    emulated = precision == "tensorfloat32"
    config = override(config, {"agent.precision": "float32" if emulated else precision})

    def gradients(
        key: jax.Array, state: LearnerState, batch: Batch
    ) -> tuple[list[jax.Array], jax.Array]:
        sac = make_learner(config, batch.observations.shape[1], batch.actions.shape[1])
        assert isinstance(sac, Sac) and state.scaling
        seen, following = map(state.scaling, (batch.observations, batch.next_observations))
        batch = batch.replace(observations=seen, next_observations=following)
        keys, pool = jax.random.split(key), jnp.ones(config.heads, bool)
        draws = sac.draw(keys[0], len(batch.rewards), pool, online=False)
        noise = ActorDraws(jax.random.normal(keys[1], batch.actions.shape), draws.target_noise)
        emulation = nn.intercept_methods(_in_tf32) if emulated else contextlib.nullcontext()
        with emulation, jax.default_matmul_precision("highest"):
            critic, metrics = sac.critic_gradients(state, batch, draws)
            actor, _ = sac.actor_gradients(state, batch, noise)
        return [ravel_pytree(x)[0] for x in (critic["critic"], actor["actor"])], metrics["q"]

    return jax.jit(gradients)


def distances(arguments: Arguments) -> Iterator[Result]:
    run = fastfocus.Run(arguments.run)
    data = stored_data(run)
    template = Job(run.config, run.manifest.task).use(data).template.replace(moments=None)
    programs = [_gradients(run.config, precision) for precision in ("float32", *PRECISIONS)]
    for saved in snapshots.of_run(run, "offline"):
        if saved.lane.seed != run.config.first_seed or saved.step not in (
            arguments.steps or [saved.step]
        ):
            continue
        state, found = take(snapshots.load([saved], template), 0), []
        for number in range(arguments.batches):
            rows = np.random.default_rng(number).choice(data.rows, run.config.offline.batch_size)
            given = jax.random.key(number), state, Batch.unpack(rows, data.observation_size)
            (exact, q), *others = (program(*given) for program in programs)
            found.append(
                [
                    np.linalg.norm(ours[part] - exact[part]) / np.linalg.norm(exact[part])
                    for part in range(2)
                    for ours, _ in others
                ]
            )
        names = [f"{part}, {each}" for part in ("critic", "actor") for each in PRECISIONS]
        percent = dict(zip(names, (100 * np.mean(found, axis=0)).tolist(), strict=True))
        yield {"step": saved.step, "Q": float(q)} | percent


if __name__ == "__main__":
    print(markdown(list(distances(tyro.cli(Arguments)))))
