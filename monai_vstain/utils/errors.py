"""Failures that the user can mend, and how a command reports them."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_vstain.utils.memory import is_out_of_memory


class InputError(ValueError):
    """A file or option that cannot be used. Each line of the message names one, the cause and the way out."""


def count_of(number: int, noun: str) -> str:
    """For messages: "1 field", "2 fields"."""
    return f"{number} {noun}{'s' * (number != 1)}"


def refuse_newer(path: Path, version: int, known: int) -> None:
    """Refuse a file that a later release wrote in a format of its own."""
    if version > known:
        raise InputError(f"{path}: has format version {version}, which is newer; upgrade monai-vstain.")


def describe(error: BaseException) -> str | None:
    """The message for a failure that the user can mend, even where MONAI has wrapped it; None for any other."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        return "Out of memory; free some, or lower --tile_size, --batch_size, --patch_size or --field_size."
    if isinstance(error, OSError) and error.strerror:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = "free some space and run the same command again" if full else "check the path and its permissions"
        return f"{error.filename or 'cannot read or write'}: {error.strerror}; {way_out}."
    return describe(error.__cause__) if error.__cause__ else None


@contextmanager
def exit_on_failure() -> Iterator[None]:
    """For command entry points: leave with the message alone. Faults in the program keep their traceback."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit("Interrupted; run the same command again to go on.") from None
    except Exception as error:
        message = describe(error)
        if message is None:
            raise
        raise SystemExit(message) from None
