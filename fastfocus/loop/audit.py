"""The audit's pass over its calibration rows, for one lane."""

import dataclasses

import jax

from fastfocus.agents.model import Model
from fastfocus.blocks import lane_by_lane
from fastfocus.config.settings import Definition
from fastfocus.focus.footprints import group_sums


@dataclasses.dataclass(frozen=True)
class AuditLoop:
    definition: Definition
    # Audit the target critic in place of the online one.
    target: bool = False

    def chunk(
        self,
        total: jax.Array,
        model: Model,
        dataset: jax.Array,
        rows: jax.Array,
        first: jax.Array,
        count: jax.Array,
    ) -> jax.Array:
        """Adds to `total` the `group_sums` of `count` blocks of rows."""
        return lane_by_lane(self._add)(total, model, dataset, rows, first, count)

    def _add(
        self,
        total: jax.Array,
        model: Model,
        dataset: jax.Array,
        rows: jax.Array,
        first: jax.Array,
        count: jax.Array,
    ) -> jax.Array:
        def add(at: jax.Array, total: jax.Array) -> jax.Array:
            return total + group_sums(self.definition, model, dataset, rows[at][None], self.target)

        return jax.lax.fori_loop(first, first + count, add, total)
