"""Our slides behind MONAI's reader interface."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.config import DtypeLike, PathLike
from monai.data import BaseWSIReader
from monai.utils import ensure_tuple

from monai_vstain.slides.base import Slide
from monai_vstain.slides.opening import SUFFIXES, open_slide


class SlideReader(BaseWSIReader):
    """A MONAI WSI reader for multi-channel (OME-)TIFF of any bit depth, vendor slides, PNG and JPEG.

    It serves ``LoadImage``, ``PatchWSIDataset`` and ``WSISlidingWindowSplitter``. Patches keep the file's channels
    and values, are never transposed, and are padded beyond the edge. Sizes, locations and ``mpp`` are (row, column).

    Args:
        level: the default pyramid level.
        mpp: or the level with this pixel size.
        channel_dim: where the channels go.
        dtype: a NumPy type to convert to; one that cannot hold the file's values is refused.

    Example:
        >>> from monai.transforms import LoadImage
        >>> np.save("scan.npy", np.ones((40, 60), np.uint16))
        >>> LoadImage(SlideReader())("scan.npy").shape
        torch.Size([1, 40, 60])
    """

    supported_suffixes = [suffix[1:] for suffix in SUFFIXES]  # noqa: RUF012
    backend = "monai_vstain"

    def __init__(
        self,
        level: int | None = None,
        mpp: float | tuple[float, float] | None = None,
        channel_dim: int = 0,
        dtype: DtypeLike = None,
    ) -> None:
        super().__init__(level=level, mpp=mpp, channel_dim=channel_dim, mode="native")
        self.convert_to = dtype

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> Slide | list[Slide]:
        """Open each path; ``kwargs`` go to :func:`open_slide`."""
        slides = [open_slide(path, **kwargs) for path in ensure_tuple(data)]
        return slides if len(slides) > 1 else slides[0]

    def get_size(self, wsi: Slide, level: int = 0) -> tuple[int, int]:
        return wsi.levels[level]

    def get_level_count(self, wsi: Slide) -> int:
        return len(wsi.levels)

    def get_downsample_ratio(self, wsi: Slide, level: int) -> float:
        return wsi.downsample(level)

    def get_file_path(self, wsi: Slide) -> str:
        return wsi.name

    def get_mpp(self, wsi: Slide, level: int) -> tuple[float, float]:
        if wsi.mpp is None:
            raise ValueError(f"{wsi.name}: has no pixel size; choose a level instead.")
        return wsi.mpp[0] * wsi.downsample(level), wsi.mpp[1] * wsi.downsample(level)

    def get_power(self, wsi: Slide, level: int) -> float:
        raise ValueError(f"{wsi.name}: objective power does not fix a pixel size; choose by mpp or level instead.")

    def _get_patch(
        self, wsi: Slide, location: tuple[int, int], size: tuple[int, int], level: int, dtype: DtypeLike, mode: str
    ) -> np.ndarray:
        patch = wsi.read([round(value / wsi.downsample(level)) for value in location], size, level)
        if self.convert_to is not None:
            patch = patch.astype(self.convert_to, casting="same_kind" if patch.dtype.kind == "f" else "safe")
        return np.moveaxis(patch, 0, self.channel_dim)
