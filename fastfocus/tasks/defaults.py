"""The settings that depend on the task, unless the user gives them."""

from fastfocus.config.choices import Choices
from fastfocus.config.presets import settings_for_task
from fastfocus.tasks.interface import Task
from fastfocus.tasks.registry import built_in


def _reward(choices: Choices, task: Task) -> dict[str, float]:
    """A maze preset gives the same two rewards in any maze, and elsewhere the task's own."""
    config = choices.config()
    usual = built_in(config.default_env)
    if usual is None or usual.maze_reward is None:
        return {}
    if task.maze_reward is None:
        return {"task.reward_scale": 1.0, "task.reward_bias": 0.0}
    shift = config.task.reward_scale * (usual.maze_reward - task.maze_reward)
    return {"task.reward_bias": config.task.reward_bias + shift} if shift else {}


def for_task(choices: Choices, task: Task) -> Choices:
    config, noise = choices.config(), {}
    if config.dataset is None and task.collector():
        noise = {"data.noise": task.data_noise}
    tuned = settings_for_task(config.preset, task.name, choices.kind)
    return choices.inheriting(tuned | noise | _reward(choices, task))
