"""The slide engine and its sinks."""

from monai_vstain.inferers.fields import stream_fields
from monai_vstain.inferers.nuclei_files import NucleiWriter, nuclei_paths
from monai_vstain.inferers.nuclei_sinks import MARGIN_PX, LabelFinder, LabelSink, NucleiSink
from monai_vstain.inferers.sinks import ArraySink, PyramidSink, StainFinish
from monai_vstain.inferers.slide_inferer import DeviceSink, Sink, SlideInferer, fitted_tile_size
from monai_vstain.slides.window import Window

__all__ = [
    "MARGIN_PX",
    "ArraySink",
    "DeviceSink",
    "LabelFinder",
    "LabelSink",
    "NucleiSink",
    "NucleiWriter",
    "PyramidSink",
    "Sink",
    "SlideInferer",
    "StainFinish",
    "Window",
    "fitted_tile_size",
    "nuclei_paths",
    "stream_fields",
]
