"""A virtual stain as a slide whose pixels are made when they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from monai_vstain.inferers import ArraySink, PyramidSink, Sink, SlideInferer, StainFinish, Window
from monai_vstain.slides import PyramidWriter, Slide, SlideView, TissueMask, write_png
from monai_vstain.transforms import ScaleChannels
from monai_vstain.utils import usable_cores

_MOST_ENCODERS = 8


class StainedSlide(SlideView):
    """8-bit RGB on the grid of ``source``. A pixel does not depend on which region is read.

    Args:
        source: the label-free slide, with the network's channels and pixel size.
        mask: its tissue.
        scale: its intensity scaling.
        network: frozen, on its device.
        background: the colour of glass.
        inferer: the slide engine.
    """

    def __init__(
        self,
        source: Slide,
        mask: TissueMask,
        scale: ScaleChannels,
        network: nn.Module,
        background: Sequence[int],
        inferer: SlideInferer,
    ) -> None:
        super().__init__(source)
        self.mask, self.scale, self.network, self.inferer = mask, scale, network, inferer
        self.levels, self.channel_names, self.dtype, self.rgb = [source.shape], ("", "", ""), np.dtype(np.uint8), True
        self.icc = b""
        self._finish = StainFinish(mask, background, source.name, self._rendered_glass())

    @torch.inference_mode()
    def _rendered_glass(self) -> np.ndarray | None:
        if self.mask.glass is None:
            return None
        glass = self.scale(np.tile(self.mask.glass[:, None, None], (1, 128, 128)))[None]
        output = self.network(glass.to(next(self.network.parameters()).device))
        return output[0, :, 56:72, 56:72].mean(dim=(1, 2)).cpu().numpy()

    def through(self, network: nn.Module) -> StainedSlide:
        """The same slide, stained by another network."""
        return StainedSlide(self.source, self.mask, self.scale, network, self._finish.background, self.inferer)

    def _stream(self, sink: Sink, region: Window | None = None, progress: bool = False) -> None:
        on_device = next(self.network.parameters()).is_cuda  # On a CPU, NumPy does it without starting more threads.
        job = self.source, self.network, sink, self.scale, self.mask, region, progress
        self.inferer.stream(*job, prepare_on_device=on_device)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        sink = ArraySink(Window(top, left, top + height, left + width), self._finish)
        self._stream(sink, sink.region)
        return sink.pixels.transpose(2, 0, 1)

    @contextmanager
    def saving(
        self,
        path: Path,
        compression: str,
        provenance: dict[str, str],
        progress: bool = False,
        study: Path | None = None,
    ) -> Iterator[Callable[[], None]]:
        """Stain all of the slide, and give the call that makes it ``path``. Files that belong with it go between.

        A PNG is made in memory. A pyramid streams, and resumes where ``provenance`` has the same ``fingerprint``.
        DICOM joins the patient and study of the file ``study``.
        """
        if path.suffix.lower() == ".png":
            yield partial(write_png, path, self.read().transpose(1, 2, 0), self.mpp, provenance, self.icc)
            return
        background, job = self._finish.background, provenance.get("fingerprint")
        threads = min(max(1, usable_cores() // 2), _MOST_ENCODERS)
        options = compression, background, provenance, job, threads
        with PyramidWriter(path, self.shape, self.mpp, *options, icc=self.icc, study=study) as writer:
            sink = PyramidSink(writer, self._finish)
            try:
                self._stream(sink, progress=progress)
                yield writer.finish
            except KeyboardInterrupt:
                writer.checkpoint()
                raise

    def save(
        self,
        path: Path,
        compression: str,
        provenance: dict[str, str],
        progress: bool = False,
        study: Path | None = None,
    ) -> None:
        """Write the stain alone; see :meth:`saving`."""
        with self.saving(path, compression, provenance, progress, study) as finish:
            finish()
