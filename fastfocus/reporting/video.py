"""An episode as a GIF. It is drawn flat with Pillow, so it needs no display and no OpenGL."""

import contextlib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fastfocus.runs.folder import Run
from fastfocus.tasks.interface import Scene

_SIDE = 320
# A longer episode is sped up.
_MOST_FRAMES = 250
_SHORTEST_FRAME, _LONGEST_FRAME = 0.04, 0.1
_COLOURS = {
    "floor": (244, 244, 240),
    "grid": (214, 214, 208),
    "wall top": (196, 202, 209),
    "wall side": (150, 158, 168),
    "goal": (240, 228, 66),
    "trail": (0, 114, 178),
    "robot": (213, 94, 0),
    "ink": (28, 33, 38),
}
_INDEX = {name: number for number, name in enumerate(_COLOURS)}


class _Camera(NamedTuple):
    """It looks along y at `centre`, from `elevation` degrees up, and sees this many metres."""

    centre: np.ndarray
    elevation: float
    metres: float

    def pixels(self, points: np.ndarray) -> list[float]:
        """Their x and y in turn. As on a task's map, y grows downwards."""
        (x, y, z), angle = np.reshape(points - self.centre, (-1, 3)).T, math.radians(self.elevation)
        flat = np.column_stack([x, y * math.sin(angle) - z * math.cos(angle)])
        return (_SIDE * (0.5 + flat / self.metres)).ravel().tolist()


class _View:
    def __init__(self, camera: _Camera) -> None:
        self.image, self._camera = Image.new("P", (_SIDE, _SIDE)), camera
        self._pen = ImageDraw.Draw(self.image)

    def line(self, points: np.ndarray, colour: str, width: int = 1) -> None:
        self._pen.line(self._camera.pixels(points), _INDEX[colour], width)

    def polygon(self, points: np.ndarray, colour: str) -> None:
        self._pen.polygon(self._camera.pixels(points), _INDEX[colour])

    def grid(self) -> None:
        """A line every metre, against which motion shows."""
        reach, centre = math.ceil(self._camera.metres), self._camera.centre.round() * (1, 1, 0)
        for at in range(-reach, reach + 1):
            self.line(centre + np.array([(at, -reach, 0), (at, reach, 0)]), "grid")
            self.line(centre + np.array([(-reach, at, 0), (reach, at, 0)]), "grid")

    def walls(self, boxes: np.ndarray) -> None:
        """Their near sides, and then their tops. Each is a centre and half its sizes."""
        near = np.array([(-1, 1, -1), (1, 1, -1), (1, 1, 1), (-1, 1, 1)])
        for corners, colour in ((near, "wall side"), (near[:, [0, 2, 1]], "wall top")):
            for centre, half in boxes:
                self.polygon(centre + half * corners, colour)

    def capsule(self, ends: np.ndarray, radius: float) -> None:
        x, y, x2, y2 = line = self._camera.pixels(ends)
        inner = max(radius * _SIDE / self._camera.metres, 1)
        for size, colour in ((inner + (inner > 2), _INDEX["ink"]), (inner, _INDEX["robot"])):
            self._pen.line(line, colour, round(2 * size))
            for centre in ((x, y), (x2, y2)):
                self._pen.circle(centre, size, colour)


def _capsules(scene: Scene, frames: Sequence[int]) -> Iterator[list[tuple[np.ndarray, float]]]:
    """For each frame the robot's parts, as two ends and a radius. A sphere's ends are one."""
    import mujoco

    model, data = scene.model, mujoco.MjData(scene.model)
    parts = np.flatnonzero(model.geom_bodyid > 0)
    for frame in frames:
        data.qpos = scene.positions[frame]
        mujoco.mj_kinematics(model, data)
        centres, (radii, half_lengths, _) = data.geom_xpos[parts], model.geom_size[parts].T
        reaches = data.geom_xmat[parts, 2::3] * half_lengths[:, None]
        # The ant's legs start inside its round torso, which so goes over them.
        far_first = np.lexsort((centres[:, 1] + centres[:, 2], half_lengths == 0))
        yield [(centres[at] + np.outer((-1, 1), reaches[at]), radii[at]) for at in far_first]


def _frames(scene: Scene, steps: Sequence[int], caption: str) -> Iterator[Image.Image]:
    """A view that follows the robot, and among walls a map beside it."""
    walls, trail, font = scene.walls, list[np.ndarray](), ImageFont.load_default(13)
    turn = np.linspace(0, 2 * np.pi, 24)
    circle = np.column_stack([np.cos(turn), np.sin(turn), 0 * turn])
    for step, parts in zip(steps, _capsules(scene, steps), strict=True):
        trail.append(np.mean([ends for ends, _ in parts], axis=(0, 1)) * (1, 1, 0))
        above = np.add(trail[-1], (0, 0, 0.7))
        views = [_View(_Camera(above, 55, 6) if len(walls) else _Camera(above, 8, 3))]
        views[0].grid()
        if len(walls):
            low, high = (walls[:, 0] - walls[:, 1]).min(0), (walls[:, 0] + walls[:, 1]).max(0)
            views.append(_View(_Camera((low + high) / 2, 90, (high - low).max())))
        frame = Image.new("P", (_SIDE * len(views), _SIDE + 36))
        frame.putpalette(list(itertools.chain(*_COLOURS.values())))
        for number, view in enumerate(views):
            view.walls(walls)
            if scene.goal is not None:
                view.polygon((*scene.goal[:2], 0) + scene.goal[2] * circle, "goal")
                view.line(np.array(trail), "trail", 2)
            for ends, radius in parts:
                view.capsule(ends, radius)
            frame.paste(view.image, (_SIDE * number, 0))
        text = f"{caption}\nstep {step} of {steps[-1]}"
        ImageDraw.Draw(frame).text((4, _SIDE + 1), text, _INDEX["ink"], font, spacing=2)
        yield frame


def write(scene: Scene, path: Path, caption: str, offline_sweep: str) -> None:
    """The last two are also stored in the file, for the report."""
    last = int(np.isfinite(scene.positions).all(1).cumprod().sum()) - 1
    stride = max(math.ceil(_SHORTEST_FRAME / scene.seconds), math.ceil(last / _MOST_FRAMES))
    steps = [*range(0, last, stride), last]
    first, *others = _frames(scene, steps, caption)
    each = round(1000 * min(stride * scene.seconds, _LONGEST_FRAME), -1)
    facts = json.dumps({"caption": caption, "offline_sweep": offline_sweep})
    timing: dict[str, Any] = {"duration": [each] * len(others) + [1000], "loop": 0}
    first.save(path, save_all=True, append_images=others, comment=facts, **timing)


def saved_in(runs: Sequence[Run], offline_sweep: str) -> list[tuple[str, Path]]:
    """The captions and files of the videos that `evaluate` wrote in these runs, newest first."""
    paths = sorted(path for run in runs for path in run.path.glob("evaluations/*/*.gif"))
    found: dict[str, Path] = {}
    for path in sorted(paths, key=lambda path: -path.parent.stat().st_mtime):
        # Any other GIF there is the user's own.
        with contextlib.suppress(OSError, KeyError, ValueError, TypeError), Image.open(path) as gif:
            facts = json.loads(gif.info["comment"])
            if facts["offline_sweep"] == offline_sweep:
                found.setdefault(str(facts["caption"]), path)
    return list(found.items())
