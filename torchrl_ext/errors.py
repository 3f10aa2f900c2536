"""Errors that the user can mend, and the one-line notices that a run prints."""

from __future__ import annotations

import contextlib
import difflib
import signal
import sys
from collections.abc import Iterable, Iterator


class UsageError(Exception):
    """The message names the cause, so the command line shows it without a traceback."""


class NonFiniteError(UsageError):
    """A NaN or an infinity stopped the run."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped the run, after it saved a checkpoint."""

    def __init__(self, message: str, signal_name: str = "SIGINT") -> None:
        super().__init__(message)
        self.status = 128 + signal.Signals[signal_name]


def unknown(
    what: str, name: object, choices: Iterable[str], likely: Iterable[str] = ()
) -> UsageError:
    """The error for a name not among `choices`. It offers the nearest, of the `likely` if any."""
    by_lowercase = {choice.lower(): choice for choice in sorted(choices)}
    offered = [choice.lower() for choice in likely]
    nearest = difflib.get_close_matches(
        str(name).lower(), offered or by_lowercase, n=1, cutoff=0 if offered else 0.5
    )
    message = f"Unknown {what} '{name}'."
    if nearest:
        message += f" Did you mean '{by_lowercase[nearest[0]]}'?"
    if 0 < len(by_lowercase) <= 30:
        message += f" Choose from: {', '.join(by_lowercase.values())}."
    return UsageError(message)


# What pip cannot install by itself on Python 3.14.
_FIRST = {
    "box2d": "pip install setuptools swig && pip install --no-build-isolation box2d-py && ",
    "dm-control": "pip install --no-deps dm_control && ",
    "rlgym": "python3.12 -m venv .venv-rlgym && . .venv-rlgym/bin/activate && ",
}


def missing_extra(feature: str, extra: str) -> UsageError:
    return UsageError(
        f"{feature} needs the '{extra}' extra. In the torchrl-ext folder, run: "
        f'{_FIRST.get(extra, "")}pip install ".[{extra}]"'
    )


def notify(message: str) -> None:
    from tqdm import tqdm

    with contextlib.suppress(OSError):  # A closed pipe must not cost the run its checkpoint.
        tqdm.write(message, file=sys.stderr)


@contextlib.contextmanager
def exit_on_mistake() -> Iterator[None]:
    """End the process with a message in place of a traceback."""
    try:
        yield
    except UsageError as error:
        notify(f"Error: {error}")
        raise SystemExit(1) from None
    except KeyboardInterrupt as interrupt:
        notify(str(interrupt) or "Interrupted.")
        raise SystemExit(getattr(interrupt, "status", 128 + signal.SIGINT)) from None
