"""Every setting of a run. The defaults are FOCUS's protocol; a preset states its differences.

The comment above a setting is its `--help` text, and `setting(...)` declares all else about it.
A stored run that lacks a setting gets the default, so a new setting's default must keep the
behaviour from before it existed, or else `runs/migration.py` must supply the old value.
"""

import dataclasses
import math
from typing import Literal

from tyro.conf import Suppress

from fastfocus.config import needs
from fastfocus.config.declaring import Affects, setting

Physics = Literal["auto", "mjx", "mujoco"]
Definition = Literal["authors", "equations"]

DATA, PRETRAINING, FINE_TUNING = Affects.DATA, Affects.PRETRAINING, Affects.FINE_TUNING
MEASUREMENT, SELECTION, LABELS = Affects.MEASUREMENT, Affects.SELECTION, Affects.LABELS


@dataclasses.dataclass(frozen=True)
class Data:
    # Rows to generate.
    rows: int = setting(1_000_000, DATA, fixed=True, needs=needs.GENERATED, sizes_work=True)
    # The data's own seed, so that runs with different --first-seed share a dataset.
    seed: int = setting(0, DATA, fixed=True, lowest=0, needs=needs.GENERATED)
    # Standard deviation of the noise added to the collector's actions.
    noise: float = setting(0.2, DATA, fixed=True, needs=needs.GENERATED)
    # In a maze, end an episode this many steps after the ant first reaches the place it heads for.
    # None runs episodes to their full length. In D4RL's tasks most rows are then of loitering.
    linger: int | None = setting(None, DATA, fixed=True, needs=needs.GENERATED_MAZE)
    # Engine that generates it. The C engine gives every device the same data.
    physics: Physics = setting("mujoco", DATA, fixed=True, needs=needs.GENERATED_MAZE)


@dataclasses.dataclass(frozen=True)
class Task:
    # Where a maze's moving goal is drawn: as in D4RL, or moved by (-1, -1) as in WSRL's fork of it.
    goal: Literal["d4rl", "wsrl"] = setting("d4rl", FINE_TUNING, needs=needs.ANT_MAZE)
    # Steps before an episode times out. None means the task's own limit.
    episode_steps: int | None = setting(None, FINE_TUNING)
    # Offline and online rewards both become scale * reward + bias. Outside the mazes, a preset for
    # the mazes leaves rewards as they are.
    reward_scale: float = setting(10.0, PRETRAINING, positive=True)
    # See reward-scale.
    reward_bias: float = setting(-5.0, PRETRAINING, lowest=-math.inf)
    # Also divide the scale by the data's best return minus its worst, as IQL does in locomotion.
    reward_by_returns: bool = setting(False, PRETRAINING)


@dataclasses.dataclass(frozen=True)
class Agent:
    # calql and cql are SAC with a conservative penalty while pretraining.
    kind: Literal["calql", "cql", "sac", "iql"] = setting("calql", PRETRAINING)
    # Critic heads in the ensemble (H).
    heads: int = setting(10, PRETRAINING, fixed=True, highest=1000)
    # Heads drawn for each target, and for each penalty (M).
    subset: int = setting(2, PRETRAINING)
    # Draw those heads with replacement, as WSRL does.
    replacement: bool = setting(True, PRETRAINING)
    # Widths of each critic head's hidden layers.
    critic_hidden: tuple[int, ...] = setting(
        (256, 256, 256, 256), PRETRAINING, fixed=True, longest=100
    )
    # Widths of the actor's hidden layers.
    actor_hidden: tuple[int, ...] = setting((256, 256), PRETRAINING, fixed=True, longest=100)
    # Put a LayerNorm in each hidden layer.
    layer_norm: bool = setting(True, PRETRAINING, fixed=True)
    # With layer-norm: put one in the actor's hidden layers too. RLPD does not.
    actor_layer_norm: bool = setting(True, PRETRAINING, fixed=True, needs=needs.LAYER_NORM)
    # Give all heads one output layer, as WSRL does.
    shared_output: bool = setting(True, PRETRAINING, fixed=True)
    # How weights start: orthogonal, as in WSRL and IQL, or Xavier's uniform, as in RLPD.
    initializer: Literal["orthogonal", "xavier"] = setting("orthogonal", PRETRAINING, fixed=True)
    # Gain of the last hidden layer's orthogonal initialisation; the other layers have sqrt 2.
    last_gain: float = setting(0.01, PRETRAINING, fixed=True, positive=True, needs=needs.ORTHOGONAL)
    # Gain of the output layers' orthogonal initialisation. A small one starts Q and actions near 0.
    output_gain: float = setting(
        math.sqrt(2), PRETRAINING, fixed=True, positive=True, needs=needs.ORTHOGONAL
    )
    # The logarithm of the policy's standard deviation at the start.
    initial_log_std: float = setting(0.0, PRETRAINING, fixed=True, lowest=-5, highest=2)
    # Let the policy's standard deviation depend on the state.
    state_std: bool = setting(False, PRETRAINING, fixed=True)
    # Standardise observations by the dataset's mean and standard deviation.
    standardize: bool = setting(False, PRETRAINING, fixed=True)
    # Type of the activations in networks that have LayerNorm. auto is float16 on an accelerator and
    # float32 on a CPU. Weights, sums, first layers, outputs and the audit are always float32.
    precision: Literal["auto", "float32", "float16", "bfloat16"] = setting(
        "auto", PRETRAINING, needs=needs.SIXTEEN_BITS, sizes_work=True
    )
    # Discount.
    discount: float = setting(0.99, PRETRAINING)
    # Rewards in each target, before it bootstraps. Fewer are used where an episode ends.
    n_step: int = setting(1, PRETRAINING, highest=1000)
    # Step of the target critic towards the critic.
    polyak: float = setting(0.005, PRETRAINING, traced=True, highest=1)
    # Adam's rate for the actor.
    actor_rate: float = setting(1e-4, PRETRAINING, traced=True)
    # Adam's rate for the critic, and for IQL's value network.
    critic_rate: float = setting(3e-4, PRETRAINING, traced=True)
    # Adam's rate for the entropy temperature.
    temperature_rate: float = setting(1e-4, PRETRAINING, traced=True, needs=needs.SAC)
    # Adam's rate for the penalty's Lagrange multiplier.
    multiplier_rate: float = setting(3e-4, PRETRAINING, traced=True, needs=needs.MULTIPLIER)
    # The entropy temperature at the start.
    temperature: float = setting(1.0, PRETRAINING, fixed=True, positive=True, needs=needs.SAC)
    # Entropy to aim for, per action dimension.
    target_entropy: float = setting(
        -1.0, PRETRAINING, traced=True, lowest=-math.inf, needs=needs.SAC
    )
    # Next actions sampled for a target; the best one counts.
    target_samples: int = setting(10, PRETRAINING, needs=needs.SAC, sizes_work=True)
    # Add the entropy bonus to targets.
    entropy_backup: bool = setting(False, PRETRAINING, needs=needs.SAC)
    # What the actor maximises over all heads.
    actor_value: Literal["min", "mean"] = setting("min", PRETRAINING, needs=needs.SAC)
    # Actions of each of the three kinds sampled for the penalty.
    penalty_samples: int = setting(10, PRETRAINING, needs=needs.PENALTY, sizes_work=True)
    # The penalty's gap, which the Lagrange multiplier aims for.
    target_gap: float = setting(
        0.8, PRETRAINING, traced=True, lowest=-math.inf, needs=needs.MULTIPLIER
    )
    # A fixed weight for the penalty. None learns it as a Lagrange multiplier.
    penalty_weight: float | None = setting(None, PRETRAINING, needs=needs.PENALTY)
    # Weight, in the actor's loss, of the squared distance from the policy's action to a row's.
    cloning: float = setting(
        0.0, PRETRAINING, traced=True, needs=needs.ROWS_TO_CLONE, learners_own=True
    )
    # The rows that are cloned. Only `all` holds the policy equally under every mixing rule.
    cloning_rows: Literal["offline", "all"] = setting("offline", PRETRAINING, needs=needs.CLONING)
    # The policy's action in the cloning term: its mode, or a sample.
    cloning_action: Literal["mode", "sample"] = setting("mode", PRETRAINING, needs=needs.CLONING)
    # IQL's expectile.
    expectile: float = setting(0.9, PRETRAINING, traced=True, highest=1, needs=needs.IQL)
    # IQL's inverse temperature for advantages.
    advantage_scale: float = setting(10.0, PRETRAINING, traced=True, needs=needs.IQL)

    @property
    def in_16_bits(self) -> bool:
        return self.layer_norm and self.precision in ("float16", "bfloat16")


@dataclasses.dataclass(frozen=True)
class Offline:
    # Updates. Raise it to extend a run.
    steps: int = setting(900_000, MEASUREMENT, fixed=True, extends=True, lowest=0)
    # Rows per update.
    batch_size: int = setting(256, PRETRAINING, fixed=True)
    # Keep, evaluate and audit a checkpoint at each multiple of this, and at the last update.
    checkpoint_every: int = setting(50_000, MEASUREMENT, fixed=True)
    # Keep no checkpoint before this update, except the last.
    first_checkpoint: int = setting(550_000, MEASUREMENT, fixed=True, lowest=0)
    # Evaluate at each multiple of this.
    eval_every: int = setting(50_000, MEASUREMENT, fixed=True)


@dataclasses.dataclass(frozen=True)
class Online:
    # Environment steps per lane, over all its environments, warm-up included.
    # Raise it to extend a run.
    steps: int = setting(200_000, FINE_TUNING, extends=True, lowest=0)
    # Steps that only fill the replay buffer.
    warmup: int = setting(1250, FINE_TUNING, lowest=0)
    # Act uniformly at random during the warm-up.
    random_warmup: bool = setting(False, FINE_TUNING, needs=needs.WARMUP)
    # Environments that a lane steps together.
    envs: int = setting(1, FINE_TUNING, highest=10_000)
    # Environment steps for each round of updates. The papers have 1.
    steps_per_update: int = setting(1, FINE_TUNING)
    # Critic updates in a round, each on its own slice of the batch.
    utd: int = setting(4, FINE_TUNING, highest=1000)
    # Rows in a round of updates, over all the slices.
    batch_size: int = setting(1024, FINE_TUNING)
    # Factor on the actor's rate while fine-tuning.
    actor_rate_factor: float = setting(1.0, FINE_TUNING)
    # Factor on the critic's rate while fine-tuning.
    critic_rate_factor: float = setting(1.0, FINE_TUNING)
    # Factor on the target entropy while fine-tuning.
    target_entropy_factor: float = setting(1.0, FINE_TUNING, needs=needs.SAC)
    # Next actions sampled for a target while fine-tuning. None means agent.target-samples.
    target_samples: int | None = setting(None, FINE_TUNING, needs=needs.SAC)
    # Rows the actor learns from: the whole batch, or its last slice.
    actor_rows: Literal["all", "last"] = setting("all", FINE_TUNING, needs=needs.SLICES)
    # Tick each optimiser with a zero gradient when another learns, as WSRL does.
    idle_ticks: bool = setting(True, FINE_TUNING, needs=needs.SAC)
    # Keep Cal-QL's or CQL's penalty while fine-tuning.
    penalty: bool = setting(False, FINE_TUNING)
    # Evaluate at each multiple of this, and at the last step.
    eval_every: int = setting(5000, MEASUREMENT)

    @property
    def most_rounds(self) -> int:
        """The most rounds of updates that fall due when all of a lane's environments step once."""
        return -(-self.envs // self.steps_per_update)

    @property
    def first_update(self) -> int:
        """The environment steps that a lane has taken when it first learns."""
        return -(-(self.warmup + self.steps_per_update) // self.envs) * self.envs


@dataclasses.dataclass(frozen=True)
class Road:
    # Offline shares to choose among. `uniform` draws from them; `decreasing` spans them.
    arms: tuple[float, ...] = setting(
        (0.1, 0.2, 0.3, 0.4, 0.5), FINE_TUNING, highest=1, longest=1000, needs=needs.ARMS
    )
    # Pulls remembered (tau).
    window: int = setting(1000, FINE_TUNING, traced=True, needs=needs.BANDIT)
    # Weight of the exploration bonus (c). Rewards are in Q's units, so scale it with them.
    exploration: float = setting(2.0, FINE_TUNING, traced=True, needs=needs.BANDIT)
    # Weight of the online term in the bandit's reward (kappa).
    kappa: float = setting(1.0, FINE_TUNING, traced=True, needs=needs.BANDIT)
    # Environment steps per pull. 0 pulls once per episode of a lane's first environment.
    period: int = setting(0, FINE_TUNING, traced=True, lowest=0)
    # Rows from each buffer that a pull is scored on.
    rows: int = setting(512, FINE_TUNING, highest=1_000_000, needs=needs.BANDIT, sizes_work=True)


@dataclasses.dataclass(frozen=True)
class Focus:
    # The audit as FOCUS's authors' program computes it, which made the paper's tables and
    # thresholds, or as the paper's equations state it.
    definition: Definition = setting("authors", FINE_TUNING)
    # Calibration rows; a smaller dataset is used whole.
    samples: int = setting(50_000, FINE_TUNING)
    # Heads in each pool but `all` and `outliers` (K). None means half of them.
    pool_size: int | None = setting(None, FINE_TUNING)
    # The pool `outliers` drops heads only when CV is above this.
    threshold: float = setting(0.15, FINE_TUNING, needs=needs.OUTLIERS)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    # Episodes per lane.
    episodes: int = setting(20, MEASUREMENT)
    # Episodes per lane at the last step of each phase. None means the same.
    final_episodes: int | None = setting(None, MEASUREMENT)

    def count(self, final: bool) -> int:
        return (final and self.final_episodes) or self.episodes


@dataclasses.dataclass(frozen=True)
class Config:
    # How many seeds to run side by side.
    seeds: int = setting(1, SELECTION)
    # Seeds count up from this one.
    first_seed: int = setting(0, SELECTION, lowest=0)
    # An antmaze task, a maze in a .txt file, or a Gymnasium id. None means the task that the
    # dataset names, or else the preset's.
    env: str | None = setting(None, LABELS)
    # A D4RL file (.hdf5 or .npz), `d4rl` for the task's file in D4RL's own folder, or
    # minari:ID. None generates the data.
    dataset: str | None = setting(None, LABELS)
    # auto is MuJoCo's C engine on a CPU and MJX on an accelerator.
    physics: Physics = setting("auto", FINE_TUNING, needs=needs.ENGINE)
    # Pretraining steps to fine-tune from, or `all`. Empty means the last.
    checkpoints: tuple[str, ...] = setting((), SELECTION)
    # Heads that may form targets online: all, low, high, random, outliers, state or low_footprint.
    # Add :K for a size, +until=STEP for a window and +every=STEPS to audit again, as in
    # low:3+until=20000.
    pools: tuple[str, ...] = setting(("all",), SELECTION)
    # How offline rows enter online batches: none, road, fixed:R, uniform, decreasing, balanced,
    # or `table` for the ten rules that ROAD's paper compares.
    mixing: tuple[str, ...] = setting(("none",), SELECTION)
    # Settings to vary across fine-tuning lanes, as in agent.critic_rate=1e-4,3e-4.
    sweep: tuple[str, ...] = setting((), SELECTION)
    # Write losses and check each lane's health at each multiple of this.
    log_every: int = setting(1000, SELECTION)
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
    preset: Suppress[str] = setting("paper", LABELS)
    # The task when neither `env` nor the dataset names one.
    default_env: Suppress[str] = setting("antmaze-medium-diverse", LABELS)
    # The task when there is neither `env` nor a dataset. None means `default_env`.
    default_generated_env: Suppress[str | None] = setting(None, LABELS)

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    @property
    def generated_env(self) -> str:
        """The task to generate data for."""
        return self.env or self.default_generated_env or self.default_env

    @property
    def pool_size(self) -> int:
        if self.focus.pool_size is None:
            return max(self.agent.heads // 2, 1)
        return self.focus.pool_size
