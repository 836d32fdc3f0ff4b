"""What Gymnasium-Robotics' FrankaKitchen needs beyond Gymnasium's interface."""

import importlib.metadata
from typing import Any

import numpy as np

_ARM_JOINTS = 9


def _arm(model: Any, data: Any, joint_names: Any) -> tuple[np.ndarray, np.ndarray]:
    return data.qpos[:_ARM_JOINTS].copy(), data.qvel[:_ARM_JOINTS].copy()


def mend() -> None:
    """On MuJoCo 4.2, release 1.4.2 fails its own check of the arm's joints in reading them."""
    if importlib.metadata.version("gymnasium-robotics") == "1.4.2":
        from gymnasium_robotics.envs.franka_kitchen import franka_env

        franka_env.robot_get_obs = _arm


def share_done(env: Any, info: dict[str, Any]) -> float | None:
    """Of its subtasks, so far in this episode. None in any other environment."""
    done = info.get("episode_task_completions")
    return None if done is None else len(done) / len(env.unwrapped.goal)
