"""Folders for what is derived from runs. Only a command's own earlier output is replaced there."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fastfocus.errors import InputError
from fastfocus.files import file_hash, one_writer, read_text, replacing, writable_folder
from fastfocus.runs.folder import Run

# For each command, what it was last run on and the hashes of the files that it wrote.
LEDGER = ".fastfocus.json"


class Output:
    def __init__(
        self, path: str | os.PathLike[str], command: str, adopted: Iterable[str] = ()
    ) -> None:
        """`adopted` names files that the command wrote there before it kept a ledger."""
        if (run := Run(path)).exists:
            raise InputError(
                f"{run.path} is a run folder, whose files would be replaced. Use another --out."
            )
        self.folder, self._command = writable_folder(run.path), command
        self._adopted = list(adopted)

    def _ledger(self) -> dict[str, Any]:
        if not (path := self.folder / LEDGER).exists():
            present = [name for name in self._adopted if (self.folder / name).is_file()]
            files = {name: [file_hash(self.folder / name)] for name in present}
            return {self._command: {"subject": "", "files": files}}
        try:
            return {self._command: {"subject": "", "files": {}}} | json.loads(read_text(path))
        except (json.JSONDecodeError, TypeError):
            raise InputError(f"{path} is damaged. Use another --out.") from None

    @property
    def subject(self) -> str:
        """What the command was last run on here."""
        return self._ledger()[self._command]["subject"]

    def _unchanged(self) -> dict[str, list[str]]:
        """The command's files that are still as it wrote them."""
        written = self._ledger()[self._command]["files"]
        present = {path.name for path in self.folder.iterdir() if path.is_file()}
        return {
            name: hashes
            for name, hashes in written.items()
            if name in present and file_hash(self.folder / name) in hashes
        }

    def require_free(self, *names: str) -> None:
        ours = self._unchanged()
        for name in names:
            if os.path.lexists(self.folder / name) and name not in ours:
                raise InputError(
                    f"{self.folder / name} was not written by `{self._command}`, or has been "
                    "edited since, and would be replaced. Move it, or use another --out."
                )

    def _record(self, subject: str, files: dict[str, list[str]]) -> None:
        ledger = self._ledger() | {self._command: {"subject": subject, "files": files}}
        with replacing(self.folder / LEDGER) as scratch:
            scratch.write_text(json.dumps(ledger, indent=1) + "\n")

    @contextlib.contextmanager
    def writing(self, subject: str, whole: bool = False) -> Iterator[Path]:
        """Yields a scratch folder, whose files replace the earlier output once all are written.

        Earlier files that are not written again stay only if they are of the same `subject`, and
        the new ones are not the `whole` output.
        """
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder) as scratch:
            yield Path(scratch)
            new = {path.name: [file_hash(path)] for path in sorted(Path(scratch).iterdir())}
            with one_writer(self.folder / LEDGER):
                self.require_free(*new)
                old, keeps = self._unchanged(), self.subject == subject and not whole
                # Until all are in place, either version of a file is ours.
                both = {name: old.get(name, []) + new.get(name, []) for name in old | new}
                self._record(self.subject, both)
                for name in new:
                    Path(scratch, name).replace(self.folder / name)
                for name in [] if keeps else old.keys() - new.keys():
                    (self.folder / name).unlink()
                self._record(subject, (old if keeps else {}) | new)
