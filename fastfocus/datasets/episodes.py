"""Decides where episodes end, and which rows are transitions, for every source of data."""

from typing import NamedTuple

import numpy as np

from fastfocus.datasets.columns import Columns
from fastfocus.errors import InputError

_BLOCK = 65536


class Episodes(NamedTuple):
    """Flags for each row of a file."""

    # It is a transition: either the task ended there, or the next observation is known.
    kept: np.ndarray
    terminal: np.ndarray
    # The next row that is kept does not go on from it.
    last: np.ndarray
    # The task ended there, and the file does not show the observation that it ended in.
    unseen: np.ndarray
    # If the rows are not in the order that they happened in, the first that shows it.
    disorder: int | None = None


def _flags(
    source: object, columns: Columns, limit: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Terminals and time-outs. `dones` may mark terminals, or the end of every episode."""
    dones, timeouts = columns.get("dones"), columns.get("timeouts")
    if "terminals" in columns or "masks" in columns:
        terminals = columns["terminals"] if "terminals" in columns else ~columns["masks"]
        return terminals, dones if timeouts is None else timeouts
    assert dones is not None
    if timeouts is None:
        ends = np.flatnonzero(dones)
        late = np.isin(np.arange(len(dones)), ends[np.diff(ends, prepend=-1) == limit])
        return dones & ~late, late if "next_observations" in columns else None
    if timeouts.any() and (dones == timeouts).all():
        raise InputError(
            f"{source}: 'dones' equals 'timeouts', from row {dones.argmax():,}, so its episodes "
            "either all end the task or all run out of time. Store 'terminals' to say which."
        )
    return (dones & ~timeouts if dones[timeouts].all() else dones), timeouts


def _follows(observations: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Whether the next row starts from this row's next observation, to half precision."""
    found = np.zeros(len(observations), bool)
    for start in range(0, len(found) - 1, _BLOCK):
        end = min(start + _BLOCK, len(found) - 1)
        close = np.isclose(following[start:end], observations[start + 1 : end + 1], 1e-3, 1e-6)
        found[start:end] = close.all(1)
    return found


def _disorder(columns: Columns, follows: np.ndarray, flagged: np.ndarray) -> int | None:
    """A break with no flag ends an episode, unless most rows have one, or it goes on elsewhere."""
    breaks = np.flatnonzero(~(follows | flagged)[:-1])
    if len(breaks) > np.count_nonzero(~flagged[:-1]) / 2:
        return int(breaks[0])
    starts = {row.tobytes() for row in columns["observations"][np.roll(~follows, 1)]}
    return next(
        (int(at) for at in breaks if columns["next_observations"][at].tobytes() in starts), None
    )


def _inverted(
    columns: Columns, terminal: np.ndarray, timeouts: np.ndarray, follows: np.ndarray | None
) -> bool:
    """Whether the rows are mostly terminal, and are not episodes of one step."""
    if terminal.mean() <= 0.8:
        return False
    if follows is None:
        return not terminal.all() or 0 < timeouts.mean() < 0.5
    moves = (columns["next_observations"] != columns["observations"]).any(1)
    return (follows & moves)[terminal].mean() > 0.5


def find_episodes(
    source: object,
    columns: Columns,
    longest_stride: float | None,
    limit: int | None,
    whole: bool = False,
) -> Episodes:
    """An episode ends at a time-out, at a terminal, and where `next_observations` breaks off.

    `longest_stride` and `limit` are the task's; see `Task` and `Spaces`. `whole` says that every
    next observation is the true one and every episode's end is flagged, as in Minari.
    """
    observations, following = columns["observations"], columns.get("next_observations")
    terminal, timeouts = _flags(source, columns, limit)
    if timeouts is None and following is None:
        raise InputError(
            f"{source} is missing the key 'timeouts', and has no 'next_observations' either, so "
            "nothing shows where its episodes end."
        )
    nowhere = np.zeros(len(terminal), bool)
    timeouts = nowhere if timeouts is None else timeouts
    if whole or not len(terminal):
        return Episodes(~nowhere, terminal, terminal | timeouts, nowhere)
    final = np.arange(len(terminal)) == len(terminal) - 1

    follows = None if following is None else _follows(observations, following)
    resets = terminal
    if longest_stride:
        strides = np.linalg.norm(np.diff(observations[:, :2], axis=0, append=np.inf), axis=1)
        stays = terminal & (strides <= longest_stride)
        if stays.sum() > terminal.sum() / 2:
            # D4RL's ant stays after a terminal, so terminals come in runs and end nothing.
            resets = terminal & ~(stays | timeouts | final)
    elif _inverted(columns, terminal, timeouts, follows):
        raise InputError(
            f"{source}: {terminal.mean():.0%} of its rows are terminal, first at row "
            f"{terminal.argmax():,}, yet their episodes go on, so 'terminals' is inverted. Set it "
            "only where the task ends."
        )
    ends, disorder = timeouts | resets | final, None

    # An episode's last row has no next observation, unless the file stores a true one. One that is
    # the next episode's start is not: the column was made by shifting, or after a reset.
    unseen = ends
    if following is not None and follows is not None:
        disorder = _disorder(columns, follows, timeouts | resets)
        unseen = ends & follows
        padded = any((following[-1] == x).all() for x in (0, observations[0], observations[-1]))
        unseen |= final & (padded or (unseen & ~resets).any())
        if disorder is not None:  # There is no telling.
            unseen = timeouts & ~resets
        ends = ends | ~follows
    kept = resets | ~unseen
    return Episodes(kept, terminal, ends | np.append(~kept[1:], True), unseen & kept, disorder)
