"""A training run's progress bar."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ignite.engine import Events
from tqdm import tqdm

from monai_vstain.utils import progress_bar, rank_and_world


class TrainingProgress:
    """Shows ``state.progress`` with the time left, the step and the latest validation scores, on the first rank."""

    def __init__(
        self, scores: Sequence[str] = ("nuclei_recall", "nuclei_precision", "psnr", "sharpness", "marker_r")
    ) -> None:
        self.scores = scores
        self._bar: tqdm | None = None

    def attach(self, engine: Any) -> None:
        if rank_and_world()[0] == 0:
            engine.add_event_handler(Events.ITERATION_COMPLETED | Events.EPOCH_COMPLETED, self._show)
            engine.add_event_handler(Events.COMPLETED, self._close)
            engine.add_event_handler(Events.EXCEPTION_RAISED, self._close_and_raise)

    def _show(self, engine: Any) -> None:
        state = engine.state
        left = tqdm.format_interval(state.elapsed * (1 - state.progress) / state.progress)
        known = {name: state.metrics[name] for name in self.scores if math.isfinite(state.metrics.get(name, math.nan))}
        scores = "".join(f", {name.removeprefix('nuclei_')} {value:.3g}" for name, value in known.items())
        text = f"step {state.step}, {left} left{scores}"
        if self._bar is None:
            layout = "Training {percentage:3.0f}%|{bar:20}| {desc}"
            self._bar = progress_bar(
                total=1000, desc=text, initial=int(state.progress * 1000), bar_format=layout, miniters=0
            )
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(int(state.progress * 1000) - self._bar.n)

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _close_and_raise(self, engine: Any, error: BaseException) -> None:
        self._close()
        raise error
