"""Curves and pictures for TensorBoard."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Events

from monai_vstain.utils import blamed_on, rank_and_world


class TensorBoardLog:
    """Logs the losses as training goes, and scores and pictures after each validation, on the first rank.

    Events are appended in the training thread. ``SummaryWriter`` appends in its own, where a full disk would end in
    a traceback.

    Args:
        folder: for the event files; made at the first step.
        pictures: gives (rows, columns, 3) uint8 pictures by name.
        every: steps between loss entries.
    """

    def __init__(
        self, folder: Path | str, pictures: Callable[[], Mapping[str, np.ndarray]] | None = None, every: int = 20
    ) -> None:
        self.folder, self.pictures, self.every = Path(folder), pictures, every
        self._losses: dict[str, Any] = {}

    def attach(self, engine: Any) -> None:
        if rank_and_world()[0] == 0:
            engine.add_event_handler(Events.STARTED, self._start)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._log_losses)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._log_validation)

    def _append(self, step: int, entries: Iterable[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with blamed_on(self._path), self._path.open("ab") as file:
            for entry in entries:
                RecordWriter(file).write(Event(wall_time=time.time(), step=step, **entry).SerializeToString())

    def _start(self, engine: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path = self.folder / f"events.out.tfevents.{time.time():.6f}"
        # The START event makes TensorBoard drop what an interrupted run logged after its last checkpoint.
        self._append(engine.state.step + 1, [{"file_version": "brain.Event:2"}, {"session_log": {"status": "START"}}])

    def _log_scalars(self, step: int, prefix: str, values: Mapping[str, Any]) -> None:
        scalars = [{"tag": f"{prefix}/{name}", "simple_value": float(value)} for name, value in values.items()]
        self._append(step, [{"summary": {"value": scalars}}])

    def _log_losses(self, engine: Any) -> None:
        self._losses |= engine.state.output[0]  # Not every loss is computed at every step.
        if engine.state.step % self.every == 0 or engine.state.progress >= 1:
            self._log_scalars(engine.state.step, "train", self._losses)

    def _log_validation(self, engine: Any) -> None:
        from torch.utils.tensorboard.summary import image

        self._log_scalars(engine.state.step, "val", engine.state.metrics)
        pictures = self.pictures() if self.pictures else {}
        self._append(engine.state.step, ({"summary": image(k, v, dataformats="HWC")} for k, v in pictures.items()))
