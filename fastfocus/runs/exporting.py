"""`report --export`: copies of runs that hold only what a report needs, to commit or to share."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fastfocus.errors import InputError
from fastfocus.files import writable_folder
from fastfocus.runs.folder import Run
from fastfocus.runs.tables import COLUMNS


def _name_if_absolute(path: str) -> str:
    return Path(path).name if Path(path).is_absolute() else path


def _copy(run: Run, folder: Path) -> None:
    """The manifest loses its absolute paths, which tell of the user's machine."""
    manifest, data, dataset = run.manifest, run.manifest.data, run.config.dataset
    dataset = dataset and _name_if_absolute(dataset)
    public = dataclasses.replace(
        manifest,
        config=dataclasses.replace(run.config, label=run.label, dataset=dataset),
        data=data and dataclasses.replace(data, path=_name_if_absolute(data.path)),
        parents=tuple(map(_name_if_absolute, manifest.parents)),
        home="",
    )
    Run(folder).write(public)
    for table in (run.table(name).path for name in COLUMNS):
        if table.exists():
            shutil.copyfile(table, folder / table.name)


def export(runs: Sequence[Run], out: Path) -> None:
    """Each run goes to a new folder of its own name under `out`, with its forks."""
    places = {run.path.resolve(): run for run in runs}
    forks = {fork.path.resolve() for run in runs for fork in run.forks()}
    targets: dict[Path, Run] = {}
    for run in (run for place, run in places.items() if place not in forks):
        if (target := out / run.name) in targets:
            raise InputError(
                f"Two of the runs are called {run.name}. Export each to its own folder."
            )
        if target.exists():
            raise InputError(f"{target} exists. Delete it, or use another --export.")
        targets[target] = run
    for target, run in targets.items():
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=writable_folder(out)) as scratch:
            _copy(run, copy := Path(scratch, run.name))
            for fork in run.forks():
                _copy(fork, copy / "forks" / fork.name)
            copy.rename(target)
