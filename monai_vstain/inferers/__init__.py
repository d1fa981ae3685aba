"""The slide engine and its sinks."""

from monai_vstain.inferers.sinks import ArraySink, PyramidSink, StainFinish
from monai_vstain.inferers.slide_inferer import Sink, SlideInferer
from monai_vstain.inferers.tiling import Window

__all__ = ["ArraySink", "PyramidSink", "Sink", "SlideInferer", "StainFinish", "Window"]
