"""Every setting of a run. The defaults are FOCUS's protocol; a preset states its differences.

The comment above a setting is its `--help` text. A stored run that lacks a setting gets the
default, so a new setting's default must keep the behaviour from before it existed. List it in
`ADDED` too.
"""

import dataclasses
from typing import Literal

from tyro.conf import Suppress

Physics = Literal["auto", "mjx", "mujoco"]


@dataclasses.dataclass(frozen=True)
class Data:
    # Rows to generate.
    rows: int = 1_000_000
    # The data's own seed, so that runs with different --first-seed share a dataset.
    seed: int = 0
    # Standard deviation of the noise added to the collector's actions.
    noise: float = 0.2
    # In a maze, end an episode this many steps after the ant reaches the place it heads for. None
    # runs every episode for 1,001 steps, as D4RL did, and most rows are then of loitering.
    linger: int | None = None
    # Engine that generates it. The C engine gives every device the same data.
    physics: Physics = "mujoco"


@dataclasses.dataclass(frozen=True)
class Task:
    # Where a maze's goal is drawn: as in D4RL, or moved by (-1, -1) as in WSRL's fork of it.
    goal: Literal["d4rl", "wsrl"] = "d4rl"
    # Steps before an episode times out. None means the task's own limit.
    episode_steps: int | None = None
    # Offline and online rewards both become scale * reward + bias.
    reward_scale: float = 10.0
    # See reward-scale.
    reward_bias: float = -5.0
    # Also divide the scale by the data's best return minus its worst, as IQL does in locomotion.
    reward_by_returns: bool = False


@dataclasses.dataclass(frozen=True)
class Agent:
    # calql and cql are SAC with a conservative penalty while pretraining.
    kind: Literal["calql", "cql", "sac", "iql"] = "calql"
    # Critic heads in the ensemble (H).
    heads: int = 10
    # Heads drawn for each target, and for each penalty (M).
    subset: int = 2
    # Draw those heads with replacement, as WSRL does.
    replacement: bool = True
    # Widths of each critic head's hidden layers.
    critic_hidden: tuple[int, ...] = (256, 256, 256, 256)
    # Widths of the actor's hidden layers.
    actor_hidden: tuple[int, ...] = (256, 256)
    # Put a LayerNorm in each hidden layer.
    layer_norm: bool = True
    # Give all heads one output layer, as WSRL does.
    shared_output: bool = True
    # Gain of the last hidden layer's orthogonal initialisation; the other layers have sqrt 2.
    last_gain: float = 0.01
    # Let the policy's standard deviation depend on the state.
    state_std: bool = False
    # Standardise observations by the dataset's mean and standard deviation.
    standardize: bool = False
    # Type of the hidden layers' products. Outputs, losses and the audit stay float32.
    precision: Literal["float32", "bfloat16"] = "float32"
    # Discount.
    discount: float = 0.99
    # Step of the target critic towards the critic.
    polyak: float = 0.005
    # Adam's rate for the actor.
    actor_rate: float = 1e-4
    # Adam's rate for the critic, and for IQL's value network.
    critic_rate: float = 3e-4
    # Adam's rate for the entropy temperature.
    temperature_rate: float = 1e-4
    # Adam's rate for the penalty's Lagrange multiplier.
    multiplier_rate: float = 3e-4
    # The entropy temperature at the start.
    temperature: float = 1.0
    # Entropy to aim for, per action dimension.
    target_entropy: float = -1.0
    # Next actions sampled for a target; the best one counts.
    target_samples: int = 10
    # Add the entropy bonus to targets.
    entropy_backup: bool = False
    # What the actor maximises over all heads.
    actor_value: Literal["min", "mean"] = "min"
    # Actions of each of the three kinds sampled for the penalty.
    penalty_samples: int = 10
    # The penalty's gap, which the Lagrange multiplier aims for.
    target_gap: float = 0.8
    # A fixed weight for the penalty. None learns it as a Lagrange multiplier.
    penalty_weight: float | None = None
    # Weight, in the actor's loss, of the squared distance to the actions of offline rows.
    cloning: float = 0.0
    # IQL's expectile.
    expectile: float = 0.9
    # IQL's inverse temperature for advantages.
    advantage_scale: float = 10.0


@dataclasses.dataclass(frozen=True)
class Offline:
    # Updates. Raise it to extend a run.
    steps: int = 900_000
    # Rows per update.
    batch_size: int = 256
    # Keep, evaluate and audit a checkpoint at each multiple of this, and at the last update.
    checkpoint_every: int = 50_000
    # Keep no checkpoint before this update, except the last.
    first_checkpoint: int = 550_000
    # Evaluate at each multiple of this.
    eval_every: int = 50_000


@dataclasses.dataclass(frozen=True)
class Online:
    # Environment steps per lane, warm-up included. Raise it to extend a run.
    steps: int = 200_000
    # Steps that only fill the replay buffer.
    warmup: int = 1250
    # Act uniformly at random during the warm-up.
    random_warmup: bool = False
    # Critic updates per step, each on its own slice of the batch.
    utd: int = 4
    # Rows per step, over all the slices.
    batch_size: int = 1024
    # Factor on the actor's rate while fine-tuning.
    actor_rate_factor: float = 1.0
    # Factor on the critic's rate while fine-tuning.
    critic_rate_factor: float = 1.0
    # Factor on the target entropy while fine-tuning.
    target_entropy_factor: float = 1.0
    # Rows the actor learns from: the whole batch, or its last slice.
    actor_rows: Literal["all", "last"] = "all"
    # Tick each optimiser with a zero gradient when another learns, as WSRL does.
    idle_ticks: bool = True
    # Keep Cal-QL's or CQL's penalty while fine-tuning.
    penalty: bool = False
    # Evaluate at each multiple of this, and at the last step.
    eval_every: int = 5000


@dataclasses.dataclass(frozen=True)
class Road:
    # Offline shares to choose among. `uniform` draws from them; `decreasing` spans them.
    arms: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5)
    # Pulls remembered (tau).
    window: int = 1000
    # Weight of the exploration bonus (c). Rewards are in Q's units, so scale it with them.
    exploration: float = 2.0
    # Weight of the online term in the bandit's reward (kappa).
    kappa: float = 1.0
    # Steps per pull. 0 pulls once per episode.
    period: int = 0
    # Rows from each buffer that a pull is scored on.
    rows: int = 512


@dataclasses.dataclass(frozen=True)
class Focus:
    # Calibration rows; a smaller dataset is used whole.
    samples: int = 50_000
    # Heads in the pools low, high and random (K). None means half of them.
    pool_size: int | None = None
    # The pool `outliers` drops heads only when CV is above this.
    threshold: float = 0.15


@dataclasses.dataclass(frozen=True)
class Evaluation:
    # Episodes per lane.
    episodes: int = 20
    # Episodes per lane at the last step of each phase. None means the same.
    final_episodes: int | None = None

    def count(self, final: bool) -> int:
        return (final and self.final_episodes) or self.episodes


@dataclasses.dataclass(frozen=True)
class Config:
    # How many seeds to run side by side.
    seeds: int = 1
    # Seeds count up from this one.
    first_seed: int = 0
    # An antmaze task, a maze in a .txt file, or a Gymnasium id. None means the task that the
    # dataset names, or else the preset's.
    env: str | None = None
    # A D4RL file (.hdf5 or .npz), `d4rl` for the task's file in D4RL's own folder, or
    # minari:ID. None generates the data.
    dataset: str | None = None
    # auto is MuJoCo's C engine on a CPU and MJX on an accelerator.
    physics: Physics = "auto"
    # Pretraining steps to fine-tune from, or `all`. Empty means the last.
    checkpoints: tuple[str, ...] = ()
    # Heads that may form targets online: all, low, high, random, outliers or state. Add :K for
    # a size, +until=STEP for a window and +every=STEPS to audit again, as in low:3+until=20000.
    pools: tuple[str, ...] = ("all",)
    # How offline rows enter online batches: none, road, fixed:R, uniform, decreasing, balanced,
    # or `table` for the ten rules that ROAD's paper compares.
    mixing: tuple[str, ...] = ("none",)
    # Settings to vary across fine-tuning lanes, as in agent.critic_rate=1e-4,3e-4.
    sweep: tuple[str, ...] = ()
    # Write losses and check each lane's health at each multiple of this.
    log_every: int = 1000
    # The generated dataset, used when no --dataset is given.
    data: Data = Data()
    # The task's goal, time limit and reward.
    task: Task = Task()
    # The learner.
    agent: Agent = Agent()
    # Pretraining.
    offline: Offline = Offline()
    # Fine-tuning.
    online: Online = Online()
    # ROAD's bandit, and the period of every mixing rule.
    road: Road = Road()
    # The audit and its pools.
    focus: Focus = Focus()
    # Evaluation, of the policy's mode.
    evaluation: Evaluation = Evaluation()
    # The preset these settings started from.
    preset: Suppress[str] = "paper"
    # The task when neither `env` nor the dataset names one.
    default_env: Suppress[str] = "antmaze-medium-diverse"

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    @property
    def pool_size(self) -> int:
        if self.focus.pool_size is None:
            return max(self.agent.heads // 2, 1)
        return self.focus.pool_size


# Settings newer than the first release. At their defaults they are left out of a run folder's
# name, so that a command still finds the run that it began before they existed.
ADDED = ("data.linger", "online.critic_rate_factor", "online.target_entropy_factor")

# Numbers that are traced, not compiled in, and so can differ between lanes.
TRACED = (
    "agent.actor_rate",
    "agent.critic_rate",
    "agent.temperature_rate",
    "agent.multiplier_rate",
    "agent.polyak",
    "agent.target_entropy",
    "agent.target_gap",
    "agent.cloning",
    "agent.expectile",
    "agent.advantage_scale",
    "road.window",
    "road.exploration",
    "road.kappa",
    "road.period",
)
