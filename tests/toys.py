"""A Gymnasium environment whose every detail a test can choose."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

BRIEF = {
    "seeds": 1,
    "quiet": True,
    "agent": {"kind": "iql", "heads": 2, "critic_hidden": [8], "actor_hidden": [8]},
    "offline": {"steps": 2, "batch_size": 16},
    "online": {"steps": 0},
    "evaluation": {"episodes": 20, "final_episodes": 20},
}


class Toy(gymnasium.Env):
    """`outcome(env, action)` may give its own observation, reward, terminated and info."""

    def __init__(self, outcome, actions, observations):
        self.outcome, self.action_space, self.observation_space = outcome, actions, observations

    def blank(self):
        flat = np.zeros(gymnasium.spaces.flatdim(self.observation_space), np.float32)
        return gymnasium.spaces.unflatten(self.observation_space, flat)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = self.np_random.random()
        return self.blank(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        given = {"observation": self.blank(), "reward": -1.0, "terminated": False, "info": {}}
        given |= self.outcome(self, action)
        return given["observation"], given["reward"], given["terminated"], False, given["info"]


def register(name="Toy-v0", outcome=lambda *_: {}, actions=None, observations=None, steps=5):
    spaces = actions or Box(-1, 1, (1,)), observations or Box(-np.inf, np.inf, (1,))
    gymnasium.registry.pop(name, None)
    gymnasium.register(name, lambda: Toy(outcome, *spaces), max_episode_steps=steps)
    return name


def still_data(action=(0.0,)):
    """Ten episodes in which nothing changes."""
    columns = {
        "observations": np.zeros(50),
        "actions": np.tile(action, (50, 1)),
        "rewards": -np.ones(50),
    }
    np.savez("still.npz", **columns, terminals=np.zeros(50), timeouts=np.arange(50) % 5 == 4)
    return "still.npz"


class Recorded(Toy):
    """One that a Minari dataset can name: its reward is the action that it is given."""

    def __init__(self):
        outcome = lambda _, action: {"reward": action[0]}  # noqa: E731
        super().__init__(outcome, Box(-2, 2, (1,)), Box(-np.inf, np.inf, (1,)))
