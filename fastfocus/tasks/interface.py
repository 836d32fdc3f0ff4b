"""What a task has: an environment, a reward convention, a score, and some optional parts."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from fastfocus.config.settings import Data, TaskSettings
from fastfocus.errors import InputError

if TYPE_CHECKING:
    from fastfocus.datasets.columns import Columns
    from fastfocus.datasets.dataset import Dataset
    from fastfocus.tasks.environment import Env

# (key, observation, the direction of a maze's next waypoint or None) -> action
Act = Callable[[Any, Any, Any], Any]
ENGINE_NAMES = {"mujoco": "MuJoCo's C engine", "mjx": "MJX"}


@dataclasses.dataclass(frozen=True)
class Collector:
    """A policy that generates data. `name` changes whenever its actions would."""

    name: str
    act: Act


class Spaces(NamedTuple):
    """What a dataset must fit."""

    observation_size: int
    # (2, actions): the lowest and the highest, in the task's own units. They may be infinite.
    action_bounds: np.ndarray
    # A `done` in a file that comes at this step of its episode is a time-out.
    time_limit: int | None = None
    # Gymnasium's own environment, if the task has one.
    gymnasium_env: Any = None


class Scene(NamedTuple):
    """An episode, for a video."""

    # MuJoCo's model of the robot, which is made of capsules and spheres.
    model: Any
    # (frames, qpos), and the time between two of them.
    positions: np.ndarray
    seconds: float
    # (walls, 2, 3): each one's centre, and half its sizes.
    walls: np.ndarray = np.zeros((0, 2, 3))
    # Its x, y and radius.
    goal: np.ndarray | None = None


class Drawing(Protocol):
    """A map, on which the first two numbers of an observation are a place."""

    @property
    def height_over_width(self) -> float: ...

    # How many numbers at the start of an observation make a frame of `replay_page`.
    @property
    def frame_size(self) -> int: ...

    def draw(self, axes: Any) -> np.ndarray:
        """On Matplotlib's axes. Returns the extent: ((x from, x to), (y from, y to))."""

    def goals(self, hidden: Any) -> Any:
        """From the `hidden` part of environment states."""

    def replay_page(self, frames: np.ndarray, goal: np.ndarray) -> str: ...


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A task is plain data, which a run stores. The defaults suit a task that says nothing more."""

    name: str

    # Which of physics, task.goal and data.linger act in it.
    settings_used: ClassVar[tuple[str, ...]] = ()
    # Reaching its goal earns 1 more than any other step, and ends the episode. So it has a success
    # rate, and Q has known bounds.
    ends_at_goal: ClassVar[bool] = False
    # In D4RL's mazes an episode goes on after a terminal. A longer move than this shows a reset.
    longest_stride: ClassVar[float | None] = None
    # Whose data the published results on it use.
    publisher: ClassVar[str] = "D4RL"
    # It works out its data's rewards and terminals itself, in `relabelled`.
    relabels: ClassVar[bool] = False
    # It has a `scene`, from which a video can be drawn.
    filmed: ClassVar[bool] = False

    @abc.abstractmethod
    def build_env(self, rules: TaskSettings, physics: str = "auto", threads: int = 0) -> "Env": ...

    @abc.abstractmethod
    def spaces(self) -> Spaces: ...

    @abc.abstractmethod
    def simulator(self, physics: str) -> str:
        """What steps it, in words."""

    def describe(self) -> dict[str, Any]:
        """Plain data from which the registry rebuilds it.

        Cached data is named by this, so a field that was added later appears only when it is set.
        """
        return dataclasses.asdict(self)

    def identity(self) -> dict[str, Any]:
        """The part of its description that two runs must share to be of one task."""
        return self.describe()

    def named_again(self, named: "Task") -> "Task | None":
        """The task of a stored run, whose name now gives `named`. None if that is another task."""
        return self if named == self else None

    def code(self) -> str | None:
        """A hash of its code, if that is a user's."""
        return None

    def departure(self) -> str | None:
        """If it stands in for a published task: how to say so in a list of departures."""
        return None

    # Rewards and scores.

    @property
    def maze_reward(self) -> float | None:
        """In a maze, that of a step that misses the goal. A maze preset's transform applies."""
        return None

    def idle_reward(self, rewards: np.ndarray | None) -> float | None:
        """See `Rewards.idle`. It is 0 if all rewards are 0 or 1, and -1 if they are -1 or 0."""
        if rewards is not None and (rewards == 0).any():
            for idle in (0.0, -1.0):
                if np.isin(rewards, (idle, idle + 1)).all():
                    return idle
        return None

    def score_range(self) -> tuple[float, float] | None:
        """The returns that are scored as 0 and as 100."""
        return None

    @property
    def known_by_score(self) -> bool:
        """Whether papers give its score, even though it also reports success."""
        return False

    def score(self, episode_return: float, success: float = 0.0) -> float | None:
        if (ends := self.score_range()) is None:
            return None
        return 100 * (episode_return - ends[0]) / (ends[1] - ends[0])

    # Data.

    def collector(self) -> Collector | None:
        """The policy that generates its data when a run has no dataset."""
        return None

    def collector_from(self, walker: Path) -> Collector | None:
        """Its collector with these weights, if that is the ant's walker."""
        return None

    @property
    def data_noise(self) -> float:
        """What `data.noise` is unless it is given."""
        return Data.noise

    def relabelled(self, source: object, columns: "Columns") -> "Columns":
        """See `relabels`."""
        return columns

    def collect(self, env: "Env", act: Act, data: Data) -> Iterator["Columns"]:
        """Columns in D4RL's layout, a block of rows at a time."""
        from fastfocus.tasks.rollouts import one_episode_after_another

        return one_episode_after_another(env, act, data.rows, data.seed)

    def recipe_facts(self) -> dict[str, Any]:
        """Whatever else its generated data depends on."""
        return {}

    def with_action_limit(self, limit: float) -> "Task":
        """For a task whose `spaces` leave an action unbounded. One that has a limit keeps it."""
        return self

    def refusal_of(self, origin: str) -> str | None:
        """Why no data of this origin can be used in it."""
        return None

    def data_fault(self, data: "Dataset") -> str | None:
        """Why a dataset does not belong to it, as the end of a sentence."""
        return None

    def data_facts(self, data: "Dataset") -> tuple[dict[str, str], np.ndarray | None]:
        """More lines for `data inspect`, and the simulator's error on a sample of the rows."""
        return {}, None

    @property
    def gymnasium_id(self) -> str | None:
        return None

    @property
    def drawing(self) -> Drawing | None:
        return None

    def scene(self, observations: np.ndarray, goal: Any) -> Scene:
        """See `filmed`. From an episode's observations, and the goal that its drawing gives."""
        raise NotImplementedError

    def require(self, **chosen: bool) -> None:
        """Refuses those of --physics, --goal, --linger, --replay and --video that cannot act."""
        has = {name.rpartition(".")[2]: True for name in self.settings_used}
        has |= {"replay": bool(self.drawing), "video": self.filmed}
        for option, is_chosen in chosen.items():
            if is_chosen and not has.get(option):
                raise InputError(f"--{option} does not apply in {self.name}.")
