"""Checkpoints that a run can go on from exactly."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from monai_vstain import __version__
from monai_vstain.models import load_tensors, save_tensors
from monai_vstain.utils import InputError, Interval, gather, rank_and_world, refuse_newer

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1


class Checkpointer:
    """Saves the trainer between steps, every so often and when asked to stop, and keeps the last two files.

    Args:
        folder: for the files.
        fingerprint: identifies the data and settings; stored, so that only the same run resumes.
        parts: other objects with a ``state_dict`` to save, by name.
        every_seconds: the most training that a kill loses.
        settings: identifies each setting, by name; stored, so that a refusal can say which differ.

    Attributes:
        about: further plain values that each checkpoint holds.
    """

    def __init__(
        self,
        folder: Path | str,
        fingerprint: str,
        parts: Mapping[str, Any] | None = None,
        every_seconds: float = 30.0,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.folder, self.fingerprint, self.parts = Path(folder), fingerprint, dict(parts or {})
        self.settings, self.about = dict(settings or {}), dict[str, Any](software=__version__)
        self._saving, self._stop = Interval(every_seconds), False

    def attach(self, engine: Engine) -> None:
        self.parts["trainer"] = engine
        # Not at an iteration's end: a run resumed from there would miss the validation that follows it.
        engine.add_event_handler(Events.ITERATION_STARTED, self._between_steps)
        engine.add_event_handler(Events.COMPLETED, self.save)

    def _between_steps(self) -> None:
        stop = any(gather(self._stop))  # A rank that stopped a step before the first would keep it from saving.
        if stop or self._saving.has_passed():
            self.save()
        if stop:
            raise KeyboardInterrupt

    def files(self) -> list[Path]:
        """The checkpoints, newest first."""
        return sorted(self.folder.glob("step_*.pt"), reverse=True)

    def save(self) -> None:
        if rank_and_world()[0]:
            return
        state = {name: part.state_dict() for name, part in self.parts.items()}
        path = self.folder / f"step_{state['trainer']['step']:09d}.pt"
        about = {"format_version": FORMAT_VERSION, "fingerprint": self.fingerprint, "settings": self.settings}
        save_tensors(path, self.about | about | state)
        older = [file for file in self.files() if file < path]
        for file in {*self.files()} - {path, *older[:1]}:
            file.unlink()

    def newest(self, quiet: bool = False) -> dict[str, Any] | None:
        """The content of the newest checkpoint that can be read."""
        for path in self.files():
            try:
                state = load_tensors(path)
            except InputError:
                if not quiet:
                    logger.warning("%s: is damaged, so training goes on from before it.", path)
                continue
            refuse_newer(path, state["format_version"], FORMAT_VERSION)
            return state
        return None

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load_state_dict(state[name])

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """While open, Ctrl-C or SIGTERM saves before the next step and then interrupts. A second does so at once."""

        def note(*_: Any) -> None:
            if self._stop:
                raise KeyboardInterrupt
            self._stop = True

        self._stop = False
        caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, note) for number in caught}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
