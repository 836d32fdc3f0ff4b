"""The exceptions for a user's mistake and for a job that was stopped."""

import contextlib
import difflib
import sys
from collections.abc import Callable, Iterable, Iterator


class InputError(ValueError):
    """A setting, file or folder cannot be used. The message names the cause."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, offering the nearest that is."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.6 if len(choices) < 16 else 0)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {kind} '{name}'. {advice}")


def not_imported(what: str, name: str, module: str | None) -> InputError:
    """The error for a stored run whose learner or task this process has not registered."""
    known = module not in (None, "__main__")
    advice = f"--import {module}" if known else "--import with a module that registers it"
    return InputError(
        f"This needs the {what} '{name}', which is not registered. Give {advice}, or in Python "
        "import that module first."
    )


@contextlib.contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turns a failed import into the command that installs what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is needed for {feature}. In a clone of fastfocus, run: "
            f'pip install ".[{extra}]"'
        ) from None


def ignore_unraisable(harmless: Callable[[BaseException | None], bool]) -> None:
    """Keeps Python from printing these errors where it cannot raise them."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: harmless(lost.exc_value) or report(lost)


class Stopped(BaseException):
    """A signal or the time limit ended the job early. What was done is saved.

    After a signal the script should end too, so `except Exception` does not catch it.
    """


class Interrupted(Stopped, KeyboardInterrupt):
    """By Ctrl-C."""


class OutOfTime(Stopped, Exception):
    """By --max-time, which is a limit for one job and not for its script."""
