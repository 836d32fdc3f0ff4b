"""Where shipped and cached files live, and how a file is read and replaced safely."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs

from fastfocus.errors import InputError

_PACKAGE = Path(__file__).parent
# A wheel carries envs/ and configs/ inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "envs").is_dir() else _PACKAGE.parent
ENVS = _ROOT / "envs"
CONFIGS = _ROOT / "configs"


def cache_folder() -> Path:
    """Generated datasets and compiled programs. Safe to delete."""
    chosen = os.environ.get("FASTFOCUS_CACHE") or platformdirs.user_cache_dir("fastfocus")
    return Path(chosen).expanduser()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def writable_folder(path: Path) -> Path:
    """Creates it, and finds out before any work is done whether it can be written to."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    return path


def is_writable(folder: Path) -> bool:
    with contextlib.suppress(InputError):
        return bool(writable_folder(folder))
    return False


@contextlib.contextmanager
def locked(path: Path, waiting: Callable[[], object]) -> Iterator[None]:
    """Holds the lock file `path`. While another process does, calls `waiting`, which may raise."""
    writable_folder(path.parent)
    lock = filelock.FileLock(path, timeout=0.2, thread_local=False)
    while not lock.is_locked:
        try:
            lock.acquire()
        except filelock.Timeout:
            waiting()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def one_writer(path: Path, waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Takes turns with other processes that write the file `path`, and leaves no lock file."""
    with locked(lock := path.with_name(f".{path.name}.lock"), waiting):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes it on release.
                lock.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` once it is complete and on disk.

    The caller must be the only writer of `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_hash(value: object, length: int = 8) -> str:
    """A stable name for plain data."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:length]
