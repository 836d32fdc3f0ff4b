"""MuJoCo's constraint solve, in a fixed number of steps and with no library call.

MJX's own stops when it has converged, which on a GPU makes the host wait at every iteration, and
factorises with cuSOLVER. This one is for any robot whose constraints only push: joint limits, and
contacts in a pyramidal cone.
"""

import chex
import jax
import jax.numpy as jnp

from fastfocus import blocks

_LINE_STEPS = 2


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Not `@`, which XLA would not fuse with its neighbours."""
    return (matrix * vector).sum(-1)


def solve_positive_definite(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """x with matrix @ x = vector, by Gauss-Jordan elimination, which here needs no pivoting."""
    size = len(vector)
    # Rows that fill whole vector registers are twice as fast on a CPU.
    rows = jnp.pad(jnp.column_stack([matrix, vector]), [(0, 0), (0, -(size + 1) % 8)])

    def eliminate(at: jax.Array | int, rows: jax.Array) -> jax.Array:
        pivot_row = rows[at] / rows[at, at]
        is_pivot = jnp.arange(size)[:, None] == at
        return jnp.where(is_pivot, pivot_row, rows - rows[:, at][:, None] * pivot_row)

    if blocks.on_cpu():
        return jax.lax.fori_loop(0, size, eliminate, rows)[:, size]
    for at in range(size):  # A loop's counter would be a kernel of its own.
        rows = eliminate(at, rows)
    return rows[:, size]


def constrained_acceleration(
    mass: jax.Array,
    force: jax.Array,
    jacobian: jax.Array,
    stiffness: jax.Array,
    reference: jax.Array,
    start: jax.Array,
    iterations: int,
) -> jax.Array:
    """Newton's method from `start`, for the a that minimises

        a'Ma / 2 - f'a + sum D min(Ja - reference, 0)^2 / 2

    with M the `mass`, f the smooth `force`, and a row of J and a `stiffness` D for each constraint.
    """
    chex.assert_shape([mass, jacobian], [(len(force), len(force)), (len(stiffness), len(force))])

    def newton(number: jax.Array, acceleration: jax.Array) -> jax.Array:
        slack = _times(jacobian, acceleration) - reference
        unbalanced = _times(mass, acceleration) - force
        weighted = jacobian.T * (stiffness * (slack < 0))
        hessian = mass + _times(weighted[:, None], jacobian.T)
        direction = -solve_positive_definite(hessian, unbalanced + _times(weighted, slack))

        # The whole step is exact unless a constraint engages or lets go along it.
        change, length = _times(jacobian, direction), jnp.ones(())
        slope, curvature = _times(unbalanced, direction), _times(_times(mass, direction), direction)
        for _ in range(_LINE_STEPS):
            there = slack + length * change
            engaged = stiffness * (there < 0) * change
            derivative = slope + length * curvature + _times(engaged, there)
            length -= derivative / (curvature + _times(engaged, change) + 1e-30)
        return acceleration + length * direction

    return jax.lax.fori_loop(0, iterations, newton, start, unroll=blocks.unrolled(iterations))
