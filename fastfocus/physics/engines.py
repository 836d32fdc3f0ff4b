"""Chooses between the two engines."""

from fastfocus import blocks
from fastfocus.errors import unknown
from fastfocus.physics.c_engine import CEngine
from fastfocus.physics.robot import Engine, Robot


def resolve_physics(physics: str) -> str:
    if physics == "auto":
        return "mujoco" if blocks.on_cpu() else "mjx"
    if physics not in ("mujoco", "mjx"):
        raise unknown("physics", physics, ("auto", "mjx", "mujoco"))
    return physics


def make_engine(robot: Robot, physics: str, threads: int = 0) -> Engine:
    if resolve_physics(physics) == "mujoco":
        return CEngine(robot, threads)
    from fastfocus.physics.mjx_engine import mjx_engine  # A second to import.

    return mjx_engine(robot)
