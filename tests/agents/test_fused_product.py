"""The Hopper kernel against XLA. Without such a GPU it is only lowered."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import fastfocus
from fastfocus import blocks
from fastfocus.agents import fused_layers, half_precision
from fastfocus.agents.networks import Trunk
from tests.agents.test_half_precision import distance, plain_product_then

AGENT = dataclasses.replace(fastfocus.load_config("paper").agent, precision="float32")
# The type, the layers' widths, the rows, and whether a readout ends them, as in a critic.
CASES = [
    ("float16", (256, 256, 256), 1216, True),
    ("float16", (256, 256), 64, False),
    ("bfloat16", (256, 256), 192, True),
]


def results(dtype, widths, rows, reads):
    """A function of no arguments: three heads' outputs and gradients, on rows that they share."""
    keys = jax.random.split(jax.random.key(rows), 5)
    inputs = 3 * jax.random.normal(keys[0], (rows, 37))
    init = jax.vmap(lambda key: Trunk(widths, AGENT, True).init(key, inputs)["params"])
    flat, rebuild = ravel_pytree(init(jax.random.split(keys[1], 3)))
    heads = rebuild(flat + 0.1 * jax.random.normal(keys[2], flat.shape))
    readout = jax.random.normal(keys[3], widths[-1:]) if reads else None

    def of_head(head):
        def run(head, readout, inputs):
            return half_precision.trunk(dtype, head, inputs, readout)

        value, backward = jax.vjp(run, head, readout, inputs)
        slopes = jax.random.normal(keys[4], value.shape)
        for_inputs = jax.vjp(lambda x: run(head, readout, x), inputs)[1](slopes)
        return (run(head, readout, inputs), value), (backward(slopes), for_inputs)

    return lambda: jax.vmap(of_head)(heads)


@pytest.mark.parametrize("case", CASES)
def test_it_lowers_for_hopper(case, monkeypatch):
    """Pallas checks the kernel's layouts and memory here, with no GPU."""
    monkeypatch.setattr(blocks, "on_hopper", lambda: True)
    lowered = jax.jit(results(*case)).trace().lower(lowering_platforms=("cuda",))
    assert "mosaic_gpu" in lowered.as_text()


def assert_as_its_plain_form(case, monkeypatch):
    """Sums in another order move a few numbers across a rounding, or across the ReLU's kink."""
    program = jax.jit(results(*case))
    ours, again = program(), program()
    jax.tree.map(np.testing.assert_array_equal, ours, again)
    monkeypatch.setattr(fused_layers, "product_then", plain_product_then)
    with jax.default_matmul_precision("highest"):
        plain = jax.jit(results(*case))()
        monkeypatch.setattr(blocks, "on_hopper", lambda: False)
        exact = jax.jit(results("float32", *case[1:]))()
    for mine, theirs, true in zip(*map(jax.tree.leaves, (ours, plain, exact)), strict=True):
        assert distance(mine, theirs) < distance(theirs, true)


@pytest.mark.parametrize("case", CASES)
def test_on_hopper(case, monkeypatch):
    if not blocks.on_hopper():
        pytest.skip("It needs an H100 or H200 and FASTFOCUS_KERNELS=1; benchmarks/gpu.py runs it.")
    assert_as_its_plain_form(case, monkeypatch)


def test_only_wide_layers_and_whole_tiles_take_it(monkeypatch):
    monkeypatch.setattr(blocks, "on_hopper", lambda: True)
    for widths, rows, fused in [((256,), 64, True), ((256, 64), 64, False), ((256,), 65, False)]:
        traced = jax.jit(results("float16", widths, rows, True)).trace()
        assert ("product_then" in str(traced.jaxpr)) == fused
