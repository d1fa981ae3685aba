"""A super-resolved scan as a slide whose pixels are made when they are read."""

from __future__ import annotations

import numpy as np

from monai_vstain.inferers import SlideInferer, Window
from monai_vstain.models.stained import StainedSlide
from monai_vstain.networks import AtScale
from monai_vstain.slides import Slide, TissueMask
from monai_vstain.transforms import ScaleChannels, white_of


class EnlargedSlide(StainedSlide):
    """8-bit RGB over the area of ``source``, on a finer grid. A pixel does not depend on which region is read.

    Glass away from tissue is not run through the network, and takes the colour that the scan's glass has.

    Args:
        source: the scan, at the network's pixel size.
        mask: its tissue.
        network: frozen, on its device.
        inferer: the slide engine.
    """

    def __init__(self, source: Slide, mask: TissueMask, network: AtScale, inferer: SlideInferer) -> None:
        scale, white = network.enlargement, white_of(source.dtype)
        shape = Window(0, 0, *source.shape).enlarged(scale).size
        glass = np.ones(3) if mask.glass is None else (mask.glass / white).clip(0, 1)
        background = np.rint(glass * 255).astype(int).tolist()
        to_unit = ScaleChannels([0] * 3, [white] * 3)
        super().__init__(source, mask.resized(source.shape, shape), to_unit, network, background, inferer)
        self.icc = source.icc
        self.levels, self.mpp = [shape], source.mpp and (source.mpp[0] / scale, source.mpp[1] / scale)

    def downsample(self, level: int) -> float:
        return 1.0

    def _rendered_glass(self) -> None:
        """Glass comes out in its own colour, so there is no halo to take off."""
