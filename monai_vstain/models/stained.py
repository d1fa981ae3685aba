"""A virtual stain as a slide whose pixels are made when they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from monai_vstain.inferers import ArraySink, PyramidSink, PyramidSinks, SlideInferer, StainFinish, Window
from monai_vstain.inferers.slide_inferer import DeviceSink, Watch
from monai_vstain.slides import PyramidWriter, Slide, SlideView, TissueMask, write_png
from monai_vstain.slides.window import block_side
from monai_vstain.transforms import ScaleChannels, Target
from monai_vstain.utils import usable_cores

_MOST_ENCODERS = 8


class StainedSlide(SlideView):
    """One target on the grid of ``source``. A pixel does not depend on which region is read.

    Args:
        source: the label-free slide, with the network's channels and pixel size.
        mask: its tissue.
        scale: its intensity scaling.
        network: frozen, on its device.
        target: which of the network's outputs; or the 8-bit colour of glass, for RGB.
        inferer: the slide engine.

    Attributes:
        watch: sees the network's input as it is read.
    """

    watch: Watch | None = None

    def __init__(
        self,
        source: Slide,
        mask: TissueMask,
        scale: ScaleChannels,
        network: nn.Module,
        target: Target | Sequence[int],
        inferer: SlideInferer,
    ) -> None:
        super().__init__(source)
        self.mask, self.scale, self.network, self.inferer = mask, scale, network, inferer
        self.levels, self.icc = [source.shape], b""
        self._kept: list[torch.Tensor] = []  # The slide's other targets share it.
        self._show(Target.of(target))

    def _show(self, target: Target) -> None:
        self.target, self.rgb = target, target.rgb
        self.channel_names, self.dtype = tuple(target.channel_names), np.dtype(target.dtype)
        self._finish = StainFinish(self.mask, target, self.source.name, self._rendered_glass())

    def of(self, target: Target) -> StainedSlide:
        """The same slide, as another target of the network."""
        if target == self.target:
            return self
        other = copy(self)
        other._show(target)
        return other

    @torch.inference_mode()
    def _rendered_glass(self) -> np.ndarray | None:
        if self.mask.glass is None or not self.rgb:
            return None
        glass = self.scale(np.tile(self.mask.glass[:, None, None], (1, 128, 128)))[None]
        output = self.network(glass.to(next(self.network.parameters()).device))
        return output[0, self.target.span, 56:72, 56:72].mean(dim=(1, 2)).cpu().numpy()

    def through(self, network: nn.Module) -> StainedSlide:
        """The same slide, stained by another network."""
        return StainedSlide(self.source, self.mask, self.scale, network, self.target, self.inferer)

    def kept_output(self) -> torch.Tensor:
        """The network's (outputs, rows, columns) for all of a small slide. Reading and saving then use this."""
        if not self._kept:
            image = self.scale(self.source.read()).to(next(self.network.parameters()).device)
            if self.watch:
                self.watch(Window(0, 0, *self.shape), image)
            self._kept.append(self.inferer.whole(image, self.network))
        return self._kept[0]

    def _stream(self, sink: DeviceSink, region: Window | None = None, progress: bool = False) -> None:
        if self._kept:
            for block in (region or Window(0, 0, *self.shape)).split(block_side(self.inferer.tile_size)):
                sink.put(block, [part.cpu().numpy() for part in sink.condense(block, self._kept[0][:, *block.slices])])
            return
        on_device = next(self.network.parameters()).is_cuda  # On a CPU, NumPy does it without starting more threads.
        job = self.source, self.network, sink, self.scale, self.mask, region, progress
        self.inferer.stream(*job, prepare_on_device=on_device, watch=self.watch)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        sink = ArraySink(Window(top, left, top + height, left + width), self._finish)
        self._stream(sink, sink.region)
        return sink.pixels.transpose(2, 0, 1)

    @contextmanager
    def saving(
        self,
        files: Mapping[Path, tuple[Target, dict[str, str]]],
        compression: str,
        progress: bool = False,
        study: Path | None = None,
    ) -> Iterator[Callable[[], None]]:
        """Stain all of the slide in one pass, and give the call that finishes the files. Others may go between.

        ``files`` gives each path's target and provenance, which may grow until then. A PNG is made in memory. A
        pyramid streams, and resumes where its provenance has the same ``fingerprint``. DICOM joins the patient and
        study of the file ``study``.
        """
        threads, sinks = min(max(1, usable_cores() // 2), _MOST_ENCODERS), []
        endings: list[Callable[[], None]] = []
        with ExitStack() as writers:
            for path, (target, about) in files.items():
                stained = self.of(target)
                about.update(target.metadata())
                if path.suffix.lower() == ".png":
                    endings.append(
                        partial(write_png, path, stained.read().transpose(1, 2, 0), self.mpp, about, self.icc)
                    )
                    continue
                options = compression, target.background, about, about.get("fingerprint"), threads
                names = None if target.rgb else target.channel_names
                writer = PyramidWriter(path, self.shape, self.mpp, *options, names, target.dtype, self.icc, study)
                sinks.append(PyramidSink(writers.enter_context(writer), stained._finish))
                endings.append(writer.finish)

            def finish() -> None:
                for ending in endings:
                    ending()

            try:
                if sinks:
                    self._stream(PyramidSinks(sinks), progress=progress)
                yield finish
            except KeyboardInterrupt:
                for sink in sinks:
                    sink.writer.checkpoint()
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
        with self.saving({path: (self.target, dict(provenance))}, compression, progress, study) as finish:
            finish()
