"""A slide's colours as a colour-managed viewer shows them."""

from __future__ import annotations

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from monai_vstain.slides.base import Slide
from monai_vstain.slides.views import SlideView


@lru_cache(8)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes no colour, or that viewers cannot use either."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    change = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours
    return transform if np.abs(change).max() > 1 else None


class _SrgbSlide(SlideView):
    def __init__(self, source: Slide) -> None:
        super().__init__(source)
        self.icc = b""

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        pixels, transform = super()._read(top, left, height, width, level), _to_srgb(self.source.icc)
        assert transform is not None
        if self.dtype == np.uint8:
            return np.array(transform.apply(Image.fromarray(pixels.transpose(1, 2, 0)))).transpose(2, 0, 1)
        import imagecodecs  # Pillow has no 16-bit colour.

        profiles = self.source.icc, imagecodecs.cms_profile("srgb")
        colours = pixels.transpose(1, 2, 0).copy()
        return imagecodecs.cms_transform(colours, *profiles, colorspace="rgb", outcolorspace="rgb").transpose(2, 0, 1)


def in_srgb(slide: Slide) -> Slide:
    """``slide`` with its ICC profile applied, for pixels that are shown, or learned as colours to show."""
    usable = slide.icc and slide.rgb and slide.dtype in (np.uint8, np.uint16) and _to_srgb(slide.icc)
    return _SrgbSlide(slide) if usable else slide
