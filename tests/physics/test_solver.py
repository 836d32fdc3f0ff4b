"""The constraint solve against NumPy and SciPy."""

import jax
import numpy as np
import pytest
import scipy.optimize

from fastfocus.physics.solver import constrained_acceleration, solve_positive_definite


def random_mass(random, size):
    factor = random.normal(size=(size, size))
    return factor @ factor.T / size + np.eye(size)


@pytest.mark.parametrize("size", [1, 6, 9, 14])
def test_elimination_agrees_with_numpy(size):
    random = np.random.default_rng(size)
    matrix, vector = random_mass(random, size), random.normal(size=size)
    np.testing.assert_allclose(
        jax.jit(solve_positive_definite)(matrix, vector), np.linalg.solve(matrix, vector), atol=1e-5
    )


@pytest.mark.parametrize("seed", range(6))
def test_it_finds_the_minimum_that_scipy_finds(seed):
    random = np.random.default_rng(seed)
    mass, force = random_mass(random, 9), random.normal(size=9)
    jacobian, reference = random.normal(size=(12, 9)), random.normal(size=12)
    stiffness = random.uniform(0, 10, 12)

    def cost(a):
        pushed = np.minimum(jacobian @ a - reference, 0)
        return a @ mass @ a / 2 - force @ a + stiffness @ pushed**2 / 2

    theirs = scipy.optimize.minimize(cost, np.zeros(9), tol=1e-10).x
    solve = jax.jit(constrained_acceleration, static_argnums=6)
    ours = solve(mass, force, jacobian, stiffness, reference, np.zeros(9), 8)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_with_nothing_to_do_it_stays_finite():
    zeros = np.zeros(3)
    assert not constrained_acceleration(np.eye(3), zeros, np.eye(3), zeros, zeros, zeros, 4).any()
