"""Every setting of a run, except each learner's own, which are in that learner's module.

The defaults are FOCUS's protocol, and a preset states its differences.
The comment above a setting is its `--help` text, and `declare(...)` declares all else about it.
A stored run that lacks a setting gets the default, so a new setting's default must keep the
behaviour from before it existed, or else `runs/migration.py` must supply the old value.
"""

import dataclasses
import math
from typing import Literal

from tyro.conf import Suppress

from fastfocus.config import needs
from fastfocus.config.declaring import Affects, declare
from fastfocus.config.learners import EnsembleSettings, LearnerSettings, settings_class
from fastfocus.errors import InputError

Physics = Literal["auto", "mjx", "mujoco"]
Definition = Literal["authors", "equations"]

DATA, PRETRAINING, FINE_TUNING = Affects.DATA, Affects.PRETRAINING, Affects.FINE_TUNING
MEASUREMENT, SELECTION, LABELS = Affects.MEASUREMENT, Affects.SELECTION, Affects.LABELS


@dataclasses.dataclass(frozen=True)
class Data:
    # Rows to generate.
    rows: int = declare(1_000_000, DATA, fixed=True, needs=needs.GENERATED, sizes_work=True)
    # The seed of the data. It is separate from the learners' seeds, so all of them share a dataset.
    seed: int = declare(0, DATA, fixed=True, lowest=0, needs=needs.GENERATED)
    # Standard deviation of the noise added to the collector's actions. Unless it is given, it is 1
    # for OGBench's explore data and 0 in locomotion.
    noise: float = declare(0.2, DATA, fixed=True, needs=needs.GENERATED)
    # In a maze, end an episode this many steps after the ant first reaches the place it heads for.
    # None runs episodes to their full length, so most rows show an ant that has already arrived.
    linger: int | None = declare(None, DATA, fixed=True, needs=needs.GENERATED_MAZE)
    # The physics engine that generates it. MuJoCo's C engine gives the same data on a CPU or a GPU.
    physics: Physics = declare("mujoco", DATA, fixed=True, needs=needs.GENERATED_ENGINE)


@dataclasses.dataclass(frozen=True)
class TaskSettings:
    # Where a maze's moving goal is drawn: as in D4RL, or moved by (-1, -1) as in WSRL's fork of it.
    goal: Literal["d4rl", "wsrl"] = declare("d4rl", FINE_TUNING, needs=needs.ANT_MAZE)
    # Steps before an episode times out. None means the task's own limit.
    episode_steps: int | None = declare(None, FINE_TUNING)
    # Offline and online rewards both become scale * reward + bias. A maze preset's scale and bias
    # are not applied in other tasks.
    reward_scale: float = declare(10.0, PRETRAINING, positive=True)
    # See reward-scale.
    reward_bias: float = declare(-5.0, PRETRAINING, lowest=-math.inf)
    # Also divide the scale by the data's best return minus its worst, as IQL does in locomotion.
    reward_by_returns: bool = declare(False, PRETRAINING)


@dataclasses.dataclass(frozen=True)
class Offline:
    # Gradient updates of pretraining. Raise it to extend a run.
    steps: int = declare(900_000, MEASUREMENT, fixed=True, extends=True, lowest=0)
    # Transitions in each update's batch.
    batch_size: int = declare(256, PRETRAINING, fixed=True)
    # Keep, evaluate and audit a checkpoint at each multiple of this, and at the last update.
    checkpoint_every: int = declare(50_000, MEASUREMENT, fixed=True)
    # Keep no checkpoint before this update, except the last.
    first_checkpoint: int = declare(550_000, MEASUREMENT, fixed=True, lowest=0)
    # Evaluate after every this many updates.
    eval_every: int = declare(50_000, MEASUREMENT, fixed=True)
    # Learner settings to vary in pretraining, as in agent.critic_rate=1e-4,3e-4. Every seed is
    # pretrained and fine-tuned with each value.
    sweep: tuple[str, ...] = declare((), SELECTION, fixed=True)


@dataclasses.dataclass(frozen=True)
class Online:
    # Environment steps for each lane (one seed with one variant), summed over its environments,
    # warm-up included. Raise it to extend a run.
    steps: int = declare(200_000, FINE_TUNING, extends=True, lowest=0)
    # Environment steps at the start that fill the replay buffer, with no updates.
    warmup: int = declare(1250, FINE_TUNING, lowest=0)
    # Act uniformly at random during the warm-up.
    random_warmup: bool = declare(False, FINE_TUNING, needs=needs.WARMUP)
    # Environments that a lane steps together.
    envs: int = declare(1, FINE_TUNING, highest=10_000)
    # Environment steps for each round of updates. The papers have 1.
    steps_per_update: int = declare(1, FINE_TUNING)
    # The update-to-data ratio: critic updates in a round, each on its own slice of the batch.
    utd: int = declare(4, FINE_TUNING, highest=1000)
    # Transitions in a round's batch, before it is cut into `utd` slices.
    batch_size: int = declare(1024, FINE_TUNING)
    # Multiplies the actor's learning rate while fine-tuning.
    actor_rate_factor: float = declare(1.0, FINE_TUNING, needs=needs.traced("actor_rate"))
    # Multiplies the critic's learning rate while fine-tuning.
    critic_rate_factor: float = declare(1.0, FINE_TUNING, needs=needs.traced("critic_rate"))
    # Multiplies the target entropy while fine-tuning.
    target_entropy_factor: float = declare(1.0, FINE_TUNING, needs=needs.traced("target_entropy"))
    # Next actions sampled for a target while fine-tuning. None means agent.target-samples.
    target_samples: int | None = declare(None, FINE_TUNING, needs=needs.sac("target_samples"))
    # Rows the actor learns from: the whole batch, or its last slice.
    actor_rows: Literal["all", "last"] = declare("all", FINE_TUNING, needs=needs.SLICES)
    # As in WSRL, step the actor's Adam with a zero gradient at each critic update, and vice versa.
    idle_ticks: bool = declare(True, FINE_TUNING, needs=needs.sac("idle_ticks"))
    # Keep Cal-QL's or CQL's penalty while fine-tuning.
    penalty: bool = declare(False, FINE_TUNING)
    # Evaluate after every this many environment steps, and at the end.
    eval_every: int = declare(5000, MEASUREMENT)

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
    # The bandit's arms: the offline shares of a batch that it chooses among. The rule `uniform`
    # draws from them, and `decreasing` goes from the largest to the smallest.
    arms: tuple[float, ...] = declare(
        (0.1, 0.2, 0.3, 0.4, 0.5), FINE_TUNING, highest=1, longest=1000, needs=needs.ARMS
    )
    # How many of its latest pulls the bandit remembers (tau).
    window: int = declare(1000, FINE_TUNING, traced=True, needs=needs.BANDIT)
    # Weight of the exploration bonus (c). Rewards are in Q's units, so scale it with them.
    exploration: float = declare(2.0, FINE_TUNING, traced=True, needs=needs.BANDIT)
    # Weight of the online term in the bandit's reward (kappa).
    kappa: float = declare(1.0, FINE_TUNING, traced=True, needs=needs.BANDIT)
    # Environment steps between choices of the offline share. 0 chooses once an episode.
    period: int = declare(0, FINE_TUNING, traced=True, lowest=0)
    # Transitions, from the dataset and again from the replay buffer, for the bandit's reward.
    rows: int = declare(512, FINE_TUNING, highest=1_000_000, needs=needs.BANDIT, sizes_work=True)


@dataclasses.dataclass(frozen=True)
class Focus:
    # The audit as FOCUS's authors' program computes it, which made the paper's tables and
    # thresholds, or as the paper's equations state it.
    definition: Definition = declare("authors", FINE_TUNING, needs=needs.ENSEMBLE)
    # Transitions of the dataset that the audit uses. A smaller dataset is used whole.
    samples: int = declare(50_000, FINE_TUNING, needs=needs.ENSEMBLE, sizes_work=True)
    # Heads in each pool but `all` and `outliers` (K). None means half of them.
    pool_size: int | None = declare(None, FINE_TUNING, needs=needs.ENSEMBLE)
    # The pool `outliers` drops heads only if the footprints' coefficient of variation exceeds this.
    threshold: float = declare(0.15, FINE_TUNING, needs=needs.OUTLIERS)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    # Episodes in each evaluation of a policy.
    episodes: int = declare(20, MEASUREMENT)
    # Episodes in the last evaluation of each phase. None means the same number.
    final_episodes: int | None = declare(None, MEASUREMENT)

    def count(self, final: bool) -> int:
        return (final and self.final_episodes) or self.episodes


@dataclasses.dataclass(frozen=True)
class Config:
    # How many seeds to run side by side.
    seeds: int = declare(1, SELECTION)
    # Seeds count up from this one.
    first_seed: int = declare(0, SELECTION, lowest=0)
    # A task by D4RL's or OGBench's name, a maze in a .txt file, a Gymnasium id, or a task that you
    # registered. None means the task that the dataset names, or else the preset's.
    env: str | None = declare(None, LABELS)
    # A file (.hdf5 or .npz), minari:ID, or `d4rl` or `ogbench` for the task's file in that
    # library's own folder. None generates the data.
    dataset: str | None = declare(None, LABELS)
    # The method's name in reports. Runs with different labels are never pooled.
    label: str = declare("", LABELS)
    # auto is MuJoCo's C engine on a CPU and MJX on an accelerator.
    physics: Physics = declare("auto", FINE_TUNING, needs=needs.ENGINE)
    # Pretraining steps to fine-tune from, or `all`. Empty means the last.
    checkpoints: tuple[str, ...] = declare((), SELECTION)
    # In `finetune`: of those checkpoints (here empty means all), use only each seed's one with
    # the highest or the lowest CV in the run's audit, or both.
    by_cv: tuple[Literal["highest", "lowest"], ...] = declare((), SELECTION)
    # The critic heads that may form TD targets while fine-tuning (FOCUS):
    # all, low, high, random, outliers, state or low_footprint.
    # Add :K for a pool of K heads, +until=STEP to go back to all heads at that step, or
    # +every=STEPS to audit and choose again that often, as in low:3+until=20000.
    pools: tuple[str, ...] = declare(("all",), SELECTION)
    # How offline rows enter online batches: none, road, fixed:R, uniform, decreasing, balanced,
    # proportional, or `table` for the ten rules that ROAD's paper compares.
    mixing: tuple[str, ...] = declare(("none",), SELECTION)
    # Settings to vary across fine-tuning lanes, as in agent.critic_rate=1e-4,3e-4.
    sweep: tuple[str, ...] = declare((), SELECTION)
    # Log the losses, and check for NaN and divergence, after every this many steps.
    log_every: int = declare(1000, SELECTION)
    # The generated dataset, used when no --dataset is given.
    data: Data = Data()
    # The task's goal, time limit and reward.
    task: TaskSettings = TaskSettings()
    # The learner. To see another learner's settings, give --agent.kind with --help.
    agent: LearnerSettings = dataclasses.field(default_factory=lambda: settings_class("calql")())
    # Pretraining.
    offline: Offline = Offline()
    # Fine-tuning.
    online: Online = Online()
    # ROAD's bandit, and the period of every mixing rule.
    road: Road = Road()
    # The audit and its pools.
    focus: Focus = Focus()
    # Evaluation, in which the policy does not explore.
    evaluation: Evaluation = Evaluation()
    # The preset these settings started from.
    preset: Suppress[str] = declare("paper", LABELS)
    # The task when neither `env` nor the dataset names one.
    default_env: Suppress[str] = declare("antmaze-medium-diverse", LABELS)
    # The task when there is neither `env` nor a dataset. None means `default_env`.
    default_generated_env: Suppress[str | None] = declare(None, LABELS)

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    @property
    def generated_env(self) -> str:
        """The task to generate data for."""
        return self.env or self.default_generated_env or self.default_env

    @property
    def heads(self) -> int:
        """The size of the learner's critic ensemble, or 0 if it has none."""
        return self.agent.heads if isinstance(self.agent, EnsembleSettings) else 0

    def require_ensemble(self) -> EnsembleSettings:
        """The learner's settings, for work that needs a critic ensemble."""
        if not isinstance(self.agent, EnsembleSettings):
            raise InputError(
                f"The learner '{self.agent.kind}' has no critic ensemble, so it has no audit and "
                "no pool but `all`. To give it one, derive its Settings from EnsembleSettings."
            )
        return self.agent

    @property
    def pool_size(self) -> int:
        if self.focus.pool_size is None:
            return max(self.heads // 2, 1)
        return self.focus.pool_size
