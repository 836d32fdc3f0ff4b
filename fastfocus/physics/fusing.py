"""Rewrites a function of small arrays so that XLA makes fewer kernels of the same arithmetic.

MJX's dynamics are hundreds of operations on a few numbers each, so their cost is the number of
kernels. XLA gives every scatter and every matrix product a kernel of its own, and works out again
at each step much that depends only on the model. Here that is worked out once, and scatters and
products become operations that XLA fuses with their neighbours.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

# Operations that only call another function, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_SCATTERS: dict[str, Callable[..., Any]] = {"scatter": lambda _, new: new, "scatter-add": jnp.add}


class _Operation(NamedTuple):
    equation: core.JaxprEqn
    # Places in the list of all the function's arrays.
    inputs: list[int]
    outputs: list[int]


def _flatten(
    function: core.ClosedJaxpr, inputs: Sequence[int], arrays: list[Any], into: list[_Operation]
) -> list[int]:
    """Appends its operations, calls inlined, and a place for each array. Returns its outputs."""

    def new(constant: Any = None) -> int:
        arrays.append(constant)
        return len(arrays) - 1

    def place(variable: Any) -> int:
        return new(variable.val) if isinstance(variable, core.Literal) else places[variable]

    jaxpr, given = function.jaxpr, [*map(new, function.consts), *inputs]
    places = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))
    for equation in jaxpr.eqns:
        given = list(map(place, equation.invars))
        if called := _CALLS.get(equation.primitive.name):
            made = _flatten(equation.params[called], given, arrays, into)
        else:
            into.append(_Operation(equation, given, made := [new() for _ in equation.outvars]))
        places.update(zip(equation.outvars, made, strict=True))
    return list(map(place, jaxpr.outvars))


def _needed_for(outputs: Sequence[int], operations: list[_Operation]) -> list[_Operation]:
    needed = set(outputs)
    for operation in reversed(operations):
        if needed.intersection(operation.outputs):
            needed.update(operation.inputs)
    return [each for each in operations if needed.intersection(each.outputs)]


def _as_it_is(equation: core.JaxprEqn, *inputs: Any) -> list[Any]:
    result = equation.primitive.bind(*inputs, **equation.params)
    return result if equation.primitive.multiple_results else [result]


def _scatter(equation: core.JaxprEqn, into: Any, indices: np.ndarray, updates: Any) -> jax.Array:
    """As gathers: as many as the most updates that any one element gets."""
    numbers = np.arange(1, into.size + 1, dtype=np.float32)
    how = {name: equation.params[name] for name in ("dimension_numbers", "mode")}
    add = functools.partial(jax.lax.scatter_add, np.zeros(into.shape, np.float32), indices, **how)
    # The transpose of a scatter fetches, for each update, the element that it would go to.
    fetch = jax.jit(jax.linear_transpose(add, np.zeros(updates.shape, np.float32)))
    with jax.ensure_compile_time_eval():
        lands = numbers[:, None] == np.ravel(fetch(numbers.reshape(into.shape))[0])
    turns = (np.cumsum(lands, axis=1) * lands).reshape(*into.shape, -1)
    for turn in range(1, turns.max() + 1):
        new = jnp.ravel(updates).at[(turns == turn).argmax(-1)].get(mode="promise_in_bounds")
        into = jnp.where(
            (turns == turn).any(-1), _SCATTERS[equation.primitive.name](into, new), into
        )
    return into


def _product(equation: core.JaxprEqn, *pair: Any) -> jax.Array:
    """As a sum of elementwise products, over (shared, left's own, right's own, summed) axes."""
    summed, shared = equation.params["dimension_numbers"]
    left, right = (
        jnp.moveaxis(x, [*first, *last], [*range(len(first)), *range(-len(last), 0)])
        for x, first, last in zip(pair, shared, summed, strict=True)
    )
    start, count = len(shared[0]), len(summed[0])
    middle = left.ndim - count
    left = jnp.expand_dims(left, range(middle, middle + right.ndim - start - count))
    return (left * jnp.expand_dims(right, range(start, middle))).sum(range(-count, 0))


def _fusable(equation: core.JaxprEqn, *inputs: Any) -> list[Any]:
    name = equation.primitive.name
    if name in _SCATTERS and isinstance(inputs[1], np.ndarray):
        return [_scatter(equation, *inputs)]
    return [_product(equation, *inputs)] if name == "dot_general" else _as_it_is(equation, *inputs)


def _run(
    operations: list[_Operation], arrays: list[Any], apply: Callable[..., list[Any]]
) -> list[Any]:
    arrays = list(arrays)
    for equation, inputs, outputs in operations:
        for at, x in zip(outputs, apply(equation, *(arrays[at] for at in inputs)), strict=True):
            arrays[at] = x
    return arrays


def for_fusion(function: Callable[..., Any], *examples: np.ndarray) -> Callable[..., list[Any]]:
    """`function`, for arguments shaped like `examples`. It gives the leaves of its result."""
    arrays: list[Any] = [None] * len(examples)
    operations, fixed, varying = list[_Operation](), list[_Operation](), list[_Operation]()
    moving = set(range(len(examples)))
    outputs = _flatten(jax.make_jaxpr(function)(*examples), sorted(moving), arrays, operations)
    for operation in _needed_for(outputs, operations):
        moves = moving.intersection(operation.inputs)
        (varying if moves else fixed).append(operation)
        moving.update(operation.outputs if moves else ())
    # As one program, even if this is called while another is being traced.
    program = jax.jit(lambda: _run(fixed, arrays, _as_it_is)).lower().compile()
    constants = jax.device_get(program())[len(examples) :]

    def rewritten(*arguments: jax.Array) -> list[Any]:
        results = _run(varying, [*arguments, *constants], _fusable)
        return [results[at] for at in outputs]

    return jax.jit(rewritten)
