"""A robot's contacts with the floor and with upright walls, for MJX.

MJX's own capsule-box routine treats a box as a general mesh and ignores margins. Every contact
here is a sphere's: the torso, a capsule's two ends, or a capsule's point nearest a wall's corner.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from fastfocus.physics.robot import WALL_HALF_SIZE

UP = np.array([0.0, 0.0, 1.0], np.float32)
_SIDEWAYS = np.array([0.0, 1.0, 0.0], np.float32)
_FAR = 1.0


class Contacts(NamedTuple):
    distance: jax.Array
    position: jax.Array
    # Rows: the normal, then the two directions that the friction pyramid is laid along.
    frame: jax.Array
    geom: jax.Array


def _unit(vector: jax.Array) -> jax.Array:
    return vector * jax.lax.rsqrt((vector * vector).sum(-1, keepdims=True) + 1e-20)


def _to_walls(points: jax.Array, walls: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The signed distance (points, walls) to each wall, and its outward normal."""
    offset = points[:, None] - walls
    beyond = jnp.abs(offset) - WALL_HALF_SIZE
    outside, deepest = jnp.maximum(beyond, 0), beyond.max(-1, keepdims=True)
    normal = _unit(jnp.sign(offset) * jnp.where(deepest > 0, outside, beyond == deepest))
    return jnp.linalg.norm(outside, axis=-1) + jnp.minimum(deepest[..., 0], 0), normal


def nearest_contacts(
    model: mujoco.MjModel, centres: jax.Array, axes: jax.Array, walls: jax.Array, count: int
) -> Contacts:
    """The `count` closest contacts, given every geom's centre and z axis."""
    limbs = np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE)
    torso = model.geom("torso").id
    geoms = np.concatenate([[torso], limbs, limbs, limbs])
    radii = model.geom_size[geoms, 0].astype(np.float32)
    ends = 1 + 2 * len(limbs)

    centre, half = centres[limbs], axes[limbs] * model.geom_size[limbs, 1:2].astype(np.float32)
    corner = (walls[0, :2] + walls[1, :2]) / 2
    flat = half[:, :2]
    along = ((corner - centre[:, :2]) * flat).sum(-1) / ((flat * flat).sum(-1) + 1e-12)
    inner = centre + along.clip(-1, 1)[:, None] * half
    points = jnp.concatenate([centres[torso][None], centre + half, centre - half, inner])

    to_wall, wall_normal = _to_walls(points, walls)
    # A capsule's side touches only where it is nearer than both of its ends.
    to_ends = to_wall[1:ends].reshape(2, len(limbs), -1).min(0)
    to_side = jnp.where(to_wall[ends:] < to_ends - 1e-5, to_wall[ends:], _FAR)
    to_wall = jnp.concatenate([to_wall[:ends], to_side])

    distances = jnp.concatenate([points[:ends, 2], to_wall.ravel()])
    normals = jnp.concatenate([jnp.tile(UP, (ends, 1)), wall_normal.reshape(-1, 3)])
    sphere_of = np.concatenate([np.arange(ends), np.repeat(np.arange(len(geoms)), len(walls))])
    depth, chosen = jax.lax.top_k(radii[sphere_of] - distances, count)

    sphere, normal = jnp.asarray(sphere_of)[chosen], normals[chosen]
    geom = jnp.asarray(geoms)[sphere]
    # As the C engine does: on the floor friction follows the capsule, elsewhere the world's axes.
    guide = jnp.where(jnp.abs(normal[:, 1:2]) < 0.5, _SIDEWAYS, UP)
    guide = jnp.where(((chosen < ends) & (sphere > 0))[:, None], axes[geom] + 1e-6 * guide, guide)
    tangent = _unit(guide - normal * (guide * normal).sum(-1, keepdims=True))
    return Contacts(
        distance=-depth,
        position=points[sphere] - normal * (jnp.asarray(radii)[sphere] - depth / 2)[:, None],
        frame=jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=1),
        geom=geom,
    )
