"""Random keys that depend on a seed, a purpose and a step, and on nothing else."""

import enum

import jax


class Stream(enum.IntEnum):
    """Stored runs resume on these numbers: add to them, never renumber."""

    INITIAL = 0
    OFFLINE = 1
    ONLINE = 2
    OFFLINE_EVALUATION = 3
    ONLINE_EVALUATION = 4
    FINE_TUNING_START = 5
    DATA = 6
    WALKER = 7
    RESCORING = 8


def key_for(seed: jax.Array | int, stream: jax.Array | int, step: jax.Array | int = 0) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), step)
