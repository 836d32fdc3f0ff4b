"""The three robots, from the models that Gymnasium ships, and the rules of its v4 tasks."""

import functools
import importlib.util
import math
from pathlib import Path
from typing import Any, NamedTuple

import mujoco

from fastfocus.errors import needs_extra
from fastfocus.physics.robot import Robot

_ANY = (-math.inf, math.inf)


class Runner(NamedTuple):
    robot: Robot
    # The pose that an episode starts near.
    rest: tuple[float, ...]
    # The duration of an action.
    seconds: float
    # Start noise: uniform within this in every position, and in every velocity unless `normal`.
    jitter: float
    control_cost: float
    normal: bool = False
    # The reward for every step.
    bonus: float = 0.0
    # Velocities are observed up to this size.
    fastest: float = math.inf
    # An episode ends when the torso's height or pitch leaves these open intervals, or when another
    # position or a velocity reaches `largest`.
    height: tuple[float, float] = _ANY
    pitch: tuple[float, float] = _ANY
    largest: float = math.inf


_UPRIGHT = {"jitter": 5e-3, "control_cost": 1e-3, "bonus": 1.0, "fastest": 10.0}
# The model's file, its steps for each action, and the fields of `Runner` from `jitter` on.
_RUNNERS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "halfcheetah": ("half_cheetah.xml", 5, {"jitter": 0.1, "control_cost": 0.1, "normal": True}),
    "hopper": (
        "hopper.xml",
        4,
        _UPRIGHT | {"height": (0.7, math.inf), "pitch": (-0.2, 0.2), "largest": 100.0},
    ),
    "walker2d": ("walker2d.xml", 4, _UPRIGHT | {"height": (0.8, 2.0), "pitch": (-1.0, 1.0)}),
}


def _as_d4rl_recorded(spec: mujoco.MjSpec) -> None:
    """Before MuJoCo 2.1.1, a capsule weighed as much as a centred cylinder longer by one radius.

    Such cylinders give the inertia, and the compiler then discards them.
    """
    total, spec.compiler.settotalmass = spec.compiler.settotalmass, -1  # MuJoCo deprecates it.
    model = spec.compile()
    for geom in [each for each in spec.geoms if each.type == mujoco.mjtGeom.mjGEOM_CAPSULE]:
        placed = model.geom(geom.name)
        radius, half_length, _ = placed.size
        geom.parent.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CYLINDER,
            size=[radius, half_length + radius / 2, 0],
            pos=placed.pos,
            quat=placed.quat,
            density=geom.density,
            contype=0,
            conaffinity=0,
        )
        geom.density = 0
    if total > 0:
        scale = total / spec.compile().body_mass.sum()
        for geom in spec.geoms:
            geom.density *= scale
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    spec.compiler.discardvisual = True
    # A step that diverges must give NaN, and not silently restart the episode.
    flags = mujoco.mjtDisableBit
    spec.option.disableflags |= flags.mjDSBL_AUTORESET | flags.mjDSBL_ISLAND | flags.mjDSBL_SENSOR


@functools.cache
def runner(name: str) -> Runner:
    with needs_extra("gym", "the locomotion robots"):
        if not ((package := importlib.util.find_spec("gymnasium")) and package.origin):
            raise ModuleNotFoundError(name="gymnasium")
    file, substeps, rules = _RUNNERS[name]
    xml = Path(package.origin).parent / "envs" / "mujoco" / "assets" / file
    model = Robot(xml, 0, 0, 0, substeps, edit=_as_d4rl_recorded).spec().compile()  # For its sizes.
    robot = Robot(xml, model.nq, model.nv, model.nu, substeps, edit=_as_d4rl_recorded)
    return Runner(robot, tuple(model.qpos0.tolist()), substeps * model.opt.timestep, **rules)
