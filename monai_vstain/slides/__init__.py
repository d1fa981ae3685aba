"""Reading slides, writing pyramids and masking tissue."""

from typing import TYPE_CHECKING, Any

from monai_vstain.slides.base import ArraySlide, Slide
from monai_vstain.slides.channels import match_channels
from monai_vstain.slides.choosing import ChoiceNeeded
from monai_vstain.slides.flat_field import FlatFieldSlide, require_flat_field
from monai_vstain.slides.folders import images_in, stem_of
from monai_vstain.slides.formats.ome_zarr import is_zarr
from monai_vstain.slides.formats.picture import write_png
from monai_vstain.slides.glass import GlassPrior, find_glass
from monai_vstain.slides.opening import SUFFIXES, Source, expand_each, open_slide, paths_of
from monai_vstain.slides.overview import Overview, summarise
from monai_vstain.slides.pyramid import TILE_PX, PyramidWriter, quadtree_order
from monai_vstain.slides.tissue import TissueMask, find_tissue
from monai_vstain.slides.views import MPP_TOLERANCE, ChannelView, ResampledSlide, SlideView, at_pixel_size, thumbnail

if TYPE_CHECKING:
    from monai_vstain.slides.wsi_reader import SlideReader

__all__ = [
    "MPP_TOLERANCE",
    "SUFFIXES",
    "TILE_PX",
    "ArraySlide",
    "ChannelView",
    "ChoiceNeeded",
    "FlatFieldSlide",
    "GlassPrior",
    "Overview",
    "PyramidWriter",
    "ResampledSlide",
    "Slide",
    "SlideReader",
    "SlideView",
    "Source",
    "TissueMask",
    "at_pixel_size",
    "expand_each",
    "find_glass",
    "find_tissue",
    "images_in",
    "is_zarr",
    "match_channels",
    "open_slide",
    "paths_of",
    "quadtree_order",
    "require_flat_field",
    "stem_of",
    "summarise",
    "thumbnail",
    "write_png",
]


def __getattr__(name: str) -> Any:
    """Only the reader needs MONAI, which takes seconds to import."""
    if name != "SlideReader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from monai_vstain.slides.wsi_reader import SlideReader

    return SlideReader
