"""Turns a dataset into what learners see: transformed rewards, returns, and actions in [-1, 1]."""

import numpy as np

from fastfocus.config.settings import Config
from fastfocus.datasets.dataset import Dataset
from fastfocus.errors import InputError
from fastfocus.tasks.environment import Env
from fastfocus.tasks.interface import Task
from fastfocus.transitions import Rewards, Scaling

_ACTION_LIMIT = 0.99999


def rewards_for(config: Config, task: Task, data: Dataset | None) -> Rewards:
    """With no data yet, those that the data to be generated will most likely have."""
    rules, discount = config.task, config.agent.discount
    if data is None:
        idle = task.idle_reward(None)
        return Rewards(rules.reward_scale, rules.reward_bias, discount, idle, task.ends_at_goal)
    spread = float(np.ptp(data.episode_returns())) if rules.reward_by_returns else 1
    if not spread:
        raise InputError("task.reward_by_returns needs episodes whose returns differ.")
    return data.transform(rules.reward_scale / spread, rules.reward_bias, discount)


def prepare_rows(data: Dataset, rewards: Rewards, env: Env) -> None:
    """In place, so that the data is held once."""
    columns, known = data.columns, data.disorder is None
    columns.returns[:] = (
        data.returns(rewards.scale, rewards.bias, rewards.discount) if known else -np.inf
    )
    columns.rewards[:] = rewards(data.rewards)
    columns.offline[:] = 1
    if np.any(env.centre != 0) or np.any(env.radius != 1):
        columns.actions[:] = (data.actions - env.centre) / np.where(env.radius > 0, env.radius, 1)
    np.clip(data.actions, -_ACTION_LIMIT, _ACTION_LIMIT, out=data.actions)


def scaling_for(config: Config, data: Dataset) -> Scaling:
    mean, std = np.zeros(data.observation_size), np.ones(data.observation_size)
    if config.agent.standardize:
        mean = data.observations.mean(0, dtype=np.float64)
        squares = np.einsum("ij,ij->j", data.observations, data.observations, dtype=np.float64)
        std = np.sqrt(np.maximum(squares / len(data) - mean**2, 0)) + 1e-3
    return Scaling(mean.astype(np.float32), std.astype(np.float32))  # type: ignore[arg-type]
