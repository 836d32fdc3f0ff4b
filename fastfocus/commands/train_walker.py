"""`data train-walker`."""

import os
from pathlib import Path

from fastfocus.errors import InputError
from fastfocus.files import one_writer, writable_folder
from fastfocus.reporting.display import Display
from fastfocus.tasks.antmaze import walker, walker_training


def train_walker(
    out: str | os.PathLike[str] = "walker.npz",
    *,
    steps: int = 400_000,
    seed: int = 0,
    physics: str = "auto",
    quiet: bool = False,
) -> Path:
    """Trains a walker for `generate_dataset(policy=...)`. The defaults made the shipped one."""
    path = Path(out).expanduser()
    if path.exists() or path.suffix != ".npz":
        raise InputError(f"--out must be a new file whose name ends in .npz, not {path}.")
    if not (1 <= steps <= 50_000_000 and 0 <= seed < 2**31):
        raise InputError(
            "--steps must be from 1 to 50,000,000, and --seed from 0 to 2,147,483,647."
        )
    writable_folder(path.parent)
    display = Display(quiet)
    with display.progress("Walker", steps, "steps") as show:
        show(0)
        actor = walker_training.train(
            steps, seed, physics, lambda done, speed: show(done, f"walks at {speed:.2f} m/s")
        )
    with one_writer(path):
        while path.exists():  # Another process wrote it meanwhile, and neither walker is lost.
            path = path.with_stem(f"{path.stem}-again")
        walker.save(actor, path)
    display.say(f"Written to {path}")
    return path
