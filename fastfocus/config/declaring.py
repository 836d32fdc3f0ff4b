"""How a setting says, once and on its field, what it affects and which values it takes."""

import dataclasses
import enum
import math
from typing import Any, TypeVar

from fastfocus.config.needs import Need

Value = TypeVar("Value")

# Steps and rows are 32-bit on the device.
MAX_COUNT = 2_000_000_000


class Affects(enum.Enum):
    """The earliest part of a run that a setting can change."""

    # The generated dataset. It does nothing when a --dataset is given.
    DATA = enum.auto()
    # The pretrained weights, and so all that follows.
    PRETRAINING = enum.auto()
    FINE_TUNING = enum.auto()
    # No weights, but at which steps they are kept and scored, and on how many episodes.
    MEASUREMENT = enum.auto()
    # Which lanes a run has and how often they log, but not what any lane does.
    SELECTION = enum.auto()
    # Nothing: it names the method, or says where the task, data or other settings came from.
    LABELS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Declaration:
    affects: Affects
    # It is an argument of the compiled program, so lanes can differ in it and it can be swept.
    traced: bool = False
    # A fork cannot change it, because its checkpoints were made with it.
    fixed: bool = False
    # Raising it makes a stored run longer.
    extends: bool = False
    # The range of a number. With no `lowest`, whole numbers start at 1 and others at 0.
    lowest: float | None = None
    highest: float = MAX_COUNT
    # It cannot be 0.
    positive: bool = False
    # The most values that a list may have.
    longest: float = MAX_COUNT
    # Without this it has no effect, and a user who changes it is refused.
    needs: Need | None = None
    # It only says how much of some work to do. Where there is none, the user is told, not refused,
    # so that one set of small sizes serves for trying every learner, rule and dataset.
    sizes_work: bool = False
    # A preset's value is for the preset's own learner. Any other starts from the default.
    learners_own: bool = False


def declare(default: Value, affects: Affects, **facts: Any) -> Value:
    """A dataclass field with a `Declaration`."""
    declaration = Declaration(affects, **facts)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


def setting(
    default: Value,
    *,
    traced: bool = False,
    fixed: bool = False,
    lowest: float = -math.inf,
    highest: float = math.inf,
) -> Value:
    """A field of a learner's `Settings`, whose numbers must be from `lowest` to `highest`.

    A `traced` setting reaches the learner as a JAX scalar, and so can be swept. A `fixed` one
    cannot change in a fork.
    """
    return declare(
        default, Affects.PRETRAINING, traced=traced, fixed=fixed, lowest=lowest, highest=highest
    )


def declaration_of(field: dataclasses.Field[Any]) -> Declaration:
    """A plain field of a learner's settings counts as `setting(default)`."""
    plain: Any = setting(None)
    return (field.metadata or plain.metadata)["declaration"]
