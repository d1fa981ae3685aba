"""The one way in which commands write results: lock, skip or refuse, resume, publish."""

from __future__ import annotations

import errno
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from monai_vstain.utils.choices import on_disk
from monai_vstain.utils.errors import InputError
from monai_vstain.utils.files import all_or_nothing, blamed_on, part_of, remove, stage, staged_file, stored_value

OVERWRITE = "pass --overwrite, or use another --output_dir."


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Keep other runs from writing ``path`` until the block ends or this process dies.

    The lock is a hidden file beside it. A run that is refused leaves neither that file nor an empty folder.
    """
    from filelock import FileLock, Timeout

    made, file = [folder for folder in path.parents if not folder.exists()], path.with_name(f".{path.name}.lock")
    try:
        with ExitStack() as held:
            with blamed_on(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(file, timeout=-1 if wait else 0))
                except Timeout:
                    raise InputError(
                        f"{path}: another run is writing it; wait for it, or use another --output_dir."
                    ) from None
                except OSError as error:
                    if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):  # Some cluster file systems have no locks.
                        raise
            held.callback(file.unlink, missing_ok=True)
            yield
    except InputError:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
        raise


def refuse_inputs(results: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse a result that is one of ``inputs``, under whatever name."""

    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    present = {identity(path) for path in on_disk(inputs) if path.exists()}
    if taken := [path for path in results if path.exists() and identity(path) in present]:
        raise InputError(f"{taken[0]}: is both an input and a result; use another --output_dir.")


class Result:
    """The files or folders that one job makes, as a context manager.

    Entering locks them, and refuses to replace an input or another job's results. What the block writes through
    :func:`staged_file` and its kin takes its name when the block ends well, and otherwise leaves no trace.

    Args:
        paths: all that the job makes.
        fingerprint: identifies the job's input, model and options. Without one, a second run is refused.
        overwrite: replace what is there.
        inputs: never replaced, even with ``overwrite``.
        stored: gives the fingerprint of what is there; by default the ``fingerprint`` in the last path, a JSON file.

    Attributes:
        finished: the same job made all of them earlier, so that there is nothing to do.

    Example:
        >>> import tempfile
        >>> from monai_vstain.utils import write_json
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for _ in range(2):
        ...         with Result([Path(folder, "count.json")], "job 1") as result:
        ...             print(result.finished)
        ...             if not result.finished:
        ...                 write_json(result.paths[0], {"count": 7, "fingerprint": "job 1"})
        False
        True
    """

    def __init__(
        self,
        paths: Iterable[Path],
        fingerprint: object = None,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        stored: Callable[[], object] | None = None,
    ) -> None:
        self.paths, self.fingerprint, self.overwrite, self.inputs = list(paths), fingerprint, overwrite, list(inputs)
        self.stored = stored or (lambda: stored_value(self.paths[-1], "fingerprint"))
        self.finished = False

    def check(self) -> bool:
        """Whether the job is finished; raises where it may not write. This takes no lock."""
        refuse_inputs(self.paths, self.inputs)
        taken = [] if self.overwrite else [path for path in self.paths if path.exists()]
        if taken and self.fingerprint is None:
            raise InputError(f"{taken[0]}: exists; {OVERWRITE}")
        if taken and self.stored() != self.fingerprint:
            raise InputError(f"{taken[0]}: exists, and was not made from this input, model and options; {OVERWRITE}")
        return len(taken) == len(self.paths)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for path in self.paths:
                stack.enter_context(locked(path))
            self.finished = self.check()
            stack.enter_context(all_or_nothing(alone=True))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)


class ResumeFile:
    """``NAME.resume``: the arrays from which a stopped job goes on. A job without a fingerprint keeps none."""

    def __init__(self, result: Path, fingerprint: str | None) -> None:
        self.path, self.fingerprint = result.with_name(result.name + ".resume"), fingerprint

    def load(self) -> dict[str, np.ndarray]:
        """What was last saved; nothing if the file is absent, damaged or another job's."""
        with suppress(FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile), self.path.open("rb") as f:
            state = dict(np.load(f))
            if str(state.pop("job")) == self.fingerprint:
                return state
        return {}

    def save(self, **arrays: Any) -> None:
        if self.fingerprint:
            with all_or_nothing(alone=True), staged_file(self.path) as file:
                np.savez(file, job=self.fingerprint, **arrays)


class Unfinished:
    """A result that grows as ``NAME.part`` and survives a kill, as a context manager.

    Args:
        path: the result.
        fingerprint: identifies the job. One with the same goes on from the last :meth:`checkpoint`.
        spools: how many further files to append to, which are deleted at the end.
        folder: the result is a folder, which the caller makes and fills at :attr:`part`.

    Attributes:
        state: the arrays of that checkpoint; empty for a fresh start.
        files: the result's own file unless it is a folder, then the spools, each at its length at that checkpoint.
    """

    def __init__(self, path: Path, fingerprint: str | None, spools: int = 0, folder: bool = False) -> None:
        self.path, self.part, self._resume = path, part_of(path), ResumeFile(path, fingerprint)
        self._spools = [path.with_name(f"{path.name}.{number}.part") for number in range(spools)]
        self._appended = self._spools if folder else [self.part, *self._spools]
        self.state: dict[str, np.ndarray] = {}
        self.files: list[BinaryIO] = []
        self._finished = False

    def _restore(self) -> Sequence[int]:
        self.state = self._resume.load()
        with suppress(KeyError, FileNotFoundError):
            lengths = self.state.pop("lengths").tolist()
            self.part.stat()
            if all(path.stat().st_size >= length for path, length in zip(self._appended, lengths, strict=True)):
                return lengths
        self.state = {}
        remove(self._resume.path)
        remove(self.part)
        return [0] * len(self._appended)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(locked(self.part))
            stack.callback(self._close)
            with blamed_on(self.path):
                for path, length in zip(self._appended, self._restore(), strict=True):
                    path.touch()
                    self.files.append(path.open("r+b"))
                    self.files[-1].seek(self.files[-1].truncate(length))
            self._stack = stack.pop_all()
        return self

    def _close(self) -> None:
        for file in self.files:
            with suppress(OSError):  # On a full disk the buffer fails again; the first error is already on its way.
                file.close()
        if not self._finished and not self._resume.path.exists():
            for path in (self.part, *self._spools):
                remove(path)

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def sync(self) -> None:
        """Put all that was appended on the disk."""
        with blamed_on(self.path):
            for file in self.files:
                file.flush()
                os.fsync(file.fileno())

    def checkpoint(self, **arrays: Any) -> None:
        """Make the work so far survive a kill, with ``arrays`` as the next run's :attr:`state`."""
        if self._resume.fingerprint:
            self.sync()
            self._resume.save(lengths=[file.tell() for file in self.files], **arrays)

    def finish(self) -> None:
        """Give the result its name: together with the other files of a surrounding :class:`Result`, or else now."""
        self.sync()
        with all_or_nothing():
            stage(self.part, self.path)
            for path in (self._resume.path, *self._spools):
                stage(None, path)
        self._finished = True
