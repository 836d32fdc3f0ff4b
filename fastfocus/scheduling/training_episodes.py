"""How the episodes of fine-tuning went, read back from the replay buffer."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from fastfocus.lanes.layout import Layout
from fastfocus.replay.buffer import Buffer
from fastfocus.runs.tables import Row
from fastfocus.scheduling.job import Job
from fastfocus.transitions import MASK_COLUMN, REWARD_COLUMN


@dataclasses.dataclass(frozen=True)
class _Latest:
    count: int

    def rows(self, buffer: Buffer) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The newest rows' rewards, masks and episode ends. Any before row 0 count as ends."""
        index = buffer.size - self.count + jnp.arange(self.count)
        rewards, masks = (buffer.rows[index, column] for column in (REWARD_COLUMN, MASK_COLUMN))
        return rewards, masks, buffer.last[index] | (index < 0)


def ended_episodes(job: Job, layout: Layout, buffer: Buffer, lanes: int, step: int) -> list[Row]:
    """For each lane, training.csv's columns on the episodes that ended since the last log."""
    config, envs, transform = job.config, job.config.online.envs, job.rewards
    # Far enough back to see the end of the episode before each of them.
    ticks = min(config.log_every + envs * job.env.episode_steps, config.online.steps) // envs + 2
    latest = layout.get(layout.compile(_Latest(ticks * envs).rows, 1)(buffer), lanes)
    rewards, masks, ends = (x.reshape(lanes, ticks, envs) for x in latest)
    rewards = (rewards.astype(np.float64) - transform.bias) / transform.scale
    since = (step - 1) // config.log_every * config.log_every
    recent = np.arange(step - ticks * envs, step).reshape(ticks, envs) >= since
    rows = []
    for own, mask, ended in zip(rewards, masks, ends, strict=True):
        returns, arrived = [], []
        for tick, env in np.argwhere(ended & recent):
            first = np.flatnonzero(ended[:tick, env])[-1] + 1
            returns.append(own[first : tick + 1, env].sum())
            arrived.append(mask[tick, env] == 0)
        rows.append(
            {
                "training_episodes": len(returns),
                "training_success": np.mean(arrived) if returns and job.task.ends_at_goal else None,
                "training_return": np.mean(returns) if returns else None,
            }
        )
    return rows
