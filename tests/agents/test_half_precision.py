"""The hand-written 16-bit layers against Flax's layers and JAX's gradients."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import fastfocus
from fastfocus import blocks
from fastfocus.agents import half_precision, layer_norm
from fastfocus.agents.ensemble import value_and_slope
from fastfocus.agents.interface import LearnerState
from fastfocus.agents.model import Knobs, Model
from fastfocus.agents.networks import Networks, Trunk
from fastfocus.agents.sac import Sac
from fastfocus.focus.footprints import row_terms
from fastfocus.transitions import Batch, Scaling

AGENT = fastfocus.load_config("paper", agent={"critic_hidden": [32, 48, 32]}).agent


def networks(precision, **changes):
    return Networks(dataclasses.replace(AGENT, precision=precision, **changes), 5, 2)


def shaken(params, seed):
    """So that no bias is 0 and no scale is 1. Some scales are negative."""
    flat, rebuild = ravel_pytree(params)
    return rebuild(flat + 0.6 * jax.random.normal(jax.random.key(seed), flat.shape))


def distance(ours, theirs):
    ours, theirs = (np.float64(ravel_pytree(x)[0]) for x in (ours, theirs))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


HEAD = shaken(networks("float32").init_head(jax.random.key(0), 7), 1)
ROWS = jax.random.normal(jax.random.key(2), (200, 7))


def q_and_gradients(precision, rows=ROWS, scale=1.0):
    q, backward = jax.vjp(networks(precision).head, HEAD, rows)
    return q, *backward(scale * jax.random.normal(jax.random.key(3), q.shape))


def for_a_cpu(params, rows, readout):
    features = layer_norm.trunk(params, rows)
    return features if readout is None else features @ readout[:, None]


@pytest.mark.slow
@pytest.mark.parametrize("read_out", [False, True])
@pytest.mark.parametrize("widths", [(9,), (32, 48, 16)])
@pytest.mark.parametrize(
    "written_out", [functools.partial(half_precision.trunk, "float32"), for_a_cpu]
)
def test_with_no_rounding_it_is_flaxs_trunk(widths, read_out, written_out, monkeypatch):
    monkeypatch.setattr(blocks, "on_cpu", lambda: False)  # So that `Trunk` runs Flax's own layers.
    trunk, rows = Trunk(widths, networks("float32").settings, True), ROWS.reshape(4, 50, 7)
    params = shaken(trunk.init(jax.random.key(0), rows)["params"], 4)
    readout = jnp.linspace(-2, 3, widths[-1]) if read_out else None

    def flax(params, rows, readout):
        features = trunk.apply({"params": params}, rows)
        return features if readout is None else features @ readout[:, None]

    def results(function):
        value, backward = jax.vjp(function, params, rows, readout)
        return value, backward(jax.random.normal(jax.random.key(5), value.shape))

    ours = results(written_out)
    assert max(jax.tree.leaves(jax.tree.map(distance, ours, results(flax)))) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "step"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_q_is_within_a_few_roundings(precision, step):
    ours, theirs = (jax.jit(networks(each).head)(HEAD, ROWS) for each in (precision, "float32"))
    assert ours.dtype == np.float32 and step / 20 < distance(ours, theirs) < 4 * step


@pytest.mark.slow
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_scale_of_the_loss_changes_only_the_scale_of_the_gradient(scale):
    _, *usual = q_and_gradients("float16")
    _, *scaled = q_and_gradients("float16", scale=scale)
    assert distance(jax.tree.map(lambda x: x / scale, scaled), usual) < 1e-6
    assert distance(usual, q_and_gradients("float32")[1:]) < 0.05


def test_a_loss_with_no_gradient_gives_zeros():
    assert not ravel_pytree(q_and_gradients("float16", scale=0.0)[1:])[0].any()


def test_an_output_layer_of_zeros_learns():
    head = HEAD | {"output": jax.tree.map(jnp.zeros_like, HEAD["output"])}
    ours, theirs = (
        jax.grad(lambda x, each=each: networks(each).head(x, ROWS).mean())(head)
        for each in ("float16", "float32")
    )
    assert distance(ours, theirs) < 2e-3


@pytest.mark.slow
def test_observations_beyond_float16s_range_do_not_overflow():
    rows = ROWS * jnp.logspace(0, 12, len(ROWS))[:, None]
    ours, theirs = (q_and_gradients(each, rows) for each in ("float16", "float32"))
    assert distance(ours[0], theirs[0]) < 2e-3 and np.isfinite(ravel_pytree(ours)[0]).all()
    # In a few rows of any size, rounding takes a unit across the ReLU's kink.
    assert np.quantile(list(map(distance, ours[2], theirs[2])), 0.9) < 5e-3


@pytest.mark.slow
def test_slopes_that_outgrow_float16_stay_finite():
    """A layer whose outputs are all equal multiplies slopes by 1,000, and here two do."""
    flat = {
        name: jax.tree.map(jnp.zeros_like, HEAD["trunk"][name])
        for name in ("Dense_0", "LayerNorm_0")
    }
    flat["LayerNorm_0"] = {"scale": jnp.ones(32), "bias": jnp.full(32, 1e-7)}
    flat["Dense_1"] = HEAD["trunk"]["Dense_1"] | {"bias": jnp.zeros(48)}
    head = HEAD | {"trunk": HEAD["trunk"] | flat}
    exact, ours = (
        ravel_pytree(jax.grad(lambda x, each=each: networks(each).head(x, ROWS[0]))(head))[0]
        for each in ("float32", "float16")
    )
    assert np.abs(exact).max() > 2**18 and np.isfinite(ours).all()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_positions_are_not_rounded(precision):
    """The first layer takes 30 m off x, so what is left of a millimetre is all that it sees."""
    first = HEAD["trunk"]["Dense_0"]
    kernel = 1000 * first["kernel"].at[1:].set(0)
    head = HEAD | {
        "trunk": HEAD["trunk"] | {"Dense_0": {"kernel": kernel, "bias": -30 * kernel[0]}}
    }
    rows = ROWS.at[:, 0].set(30 + jnp.tile(jnp.array([-1e-3, 1e-3]), 100))
    ours, theirs = (networks(each).head(head, rows) for each in (precision, "float32"))
    assert distance(ours, theirs) < 0.02 < distance(theirs[1:], theirs[:-1])


@pytest.mark.slow
def test_the_audit_is_float32_whatever_the_run():
    exact, keys = networks("float32"), jax.random.split(jax.random.key(0), 3)
    critic = exact.init_critic(keys[0])
    params = {"critic": critic, "actor": exact.init_actor(keys[1])}
    state = LearnerState(params, shaken(critic, 0), None, Scaling(jnp.zeros(5), jnp.ones(5)))
    batch = Batch.unpack(jax.random.normal(keys[2], (20, 16)), 5)
    learners = (Sac(each.settings, 5, 2) for each in (exact, networks("bfloat16")))
    terms = (row_terms("authors", Model(each, state, Knobs({})), batch) for each in learners)
    np.testing.assert_array_equal(*terms)


@pytest.mark.slow
@pytest.mark.parametrize("favoured", [0, 1000])
@pytest.mark.parametrize("rows", [50, 333, 448])
def test_the_actors_slope_is_that_of_the_lowest_head(rows, favoured):
    """From 321 rows, they are sorted by head. A `favoured` head is lowest at all of them."""
    five = networks("float32", heads=5, shared_output=False)
    critic = shaken(five.init_critic(jax.random.key(0)), rows)
    critic["output"]["bias"] = critic["output"]["bias"].at[3].add(-favoured)
    states, actions = jnp.split(jax.random.normal(jax.random.key(1), (rows, 7)), [5], axis=1)
    q, backward = jax.vjp(lambda actions: five.q(critic, states, actions).min(0), actions)
    ours = jax.jit(value_and_slope, static_argnums=(0, 4))(five, critic, states, actions, "min")
    assert distance(ours[0], q) < 1e-5 and distance(ours[1], backward(jnp.ones(rows))) < 1e-5
