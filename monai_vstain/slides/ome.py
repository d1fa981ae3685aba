"""The OME-XML that we write, and the few facts that we read from anyone's."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from monai_vstain.slides.base import plausible_mpp

PROVENANCE_KEY = "monai-vstain/provenance"
MICRONS_PER_UNIT = {
    **dict.fromkeys(["µm", "μm", "um", "micron", "microns", "micrometer", "\\u00B5m"], 1.0),
    "pm": 1e-6,
    "Å": 1e-4,
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
}
_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


@dataclass(frozen=True)
class OmeFacts:
    """Of one image. ``values`` counts the samples at one position, over all channels, planes and times."""

    values: int
    channel_names: tuple[str, ...]
    mpp: tuple[float, float] | None
    provenance: dict[str, str]


def parse_provenance(text: str) -> dict[str, str]:
    """What :func:`provenance_text` wrote; empty for any other text."""
    try:
        return dict(json.loads(text)[PROVENANCE_KEY])
    except (ValueError, LookupError, TypeError):
        return {}


def provenance_text(provenance: Mapping[str, str]) -> str:
    """``provenance`` for a format that has only a field of free text."""
    return json.dumps({PROVENANCE_KEY: dict(provenance)})


def _planes(pixels: ElementTree.Element) -> int:
    return int(pixels.get("SizeC", 1)) * int(pixels.get("SizeZ", 1)) * int(pixels.get("SizeT", 1))


def count_planes(xml: str) -> int:
    """The planes that OME-XML claims, over all of its images."""
    return sum(map(_planes, ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")))


def image_names(xml: bytes) -> list[str]:
    """The name of each image, in order."""
    return [image.get("Name", "") for image in ElementTree.fromstring(xml).findall("{*}Image")]


def read_ome(xml: str, image_name: str = "", namesake: int = 0) -> OmeFacts | None:
    """Parse OME-XML for an image; None where it describes no pixels.

    Args:
        xml: the text.
        image_name: of the image.
        namesake: which of the images of that name, from 0.
    """
    root = ElementTree.fromstring(xml)
    images = root.findall("{*}Image")
    images = [image for image in images if image.get("Name", "") == image_name] or images
    image = images[namesake] if namesake < len(images) else None
    pixels = None if image is None else image.find("{*}Pixels")
    if pixels is None:
        return None
    y, x = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * MICRONS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "YX"
    )
    ours = root.findall(f".//{{*}}MapAnnotation[@Namespace='{PROVENANCE_KEY}']//{{*}}M")
    return OmeFacts(
        values=_planes(pixels),
        channel_names=tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel")),
        mpp=plausible_mpp((y, x)),
        provenance={item.get("K", ""): item.text or "" for item in ours},
    )


def write_ome(
    shape: tuple[int, int],
    mpp: tuple[float, float] | None,
    provenance: Mapping[str, str],
    channel_names: Sequence[str] | None = None,
    dtype: str = "uint8",
) -> bytes:
    """OME-XML, in ASCII, for interleaved RGB or a plane per named channel. It names no file, so that can be renamed."""
    add = ElementTree.SubElement
    root = ElementTree.Element("OME", xmlns=_SCHEMA, Creator="monai-vstain")
    image = add(root, "Image", ID="Image:0", Name=provenance.get("title", "Image"))
    if "description" in provenance:
        add(image, "Description").text = provenance["description"]
    sizes = {"SizeX": shape[1], "SizeY": shape[0], "SizeC": len(channel_names or "RGB"), "SizeZ": 1, "SizeT": 1}
    physical = {"PhysicalSizeX": mpp[1], "PhysicalSizeY": mpp[0]} if mpp else {}  # OME's default unit is µm.
    attributes = {name: str(value) for name, value in (sizes | physical).items()}
    pixels = add(
        image, "Pixels", attributes, ID="Pixels:0", DimensionOrder="XYCZT", Type=dtype.replace("float32", "float")
    )
    pixels.set("Interleaved", "false" if channel_names else "true")
    for number, name in enumerate(channel_names or [""]):
        samples = "1" if channel_names else "3"
        add(pixels, "Channel", {"Name": name} if name else {}, ID=f"Channel:0:{number}", SamplesPerPixel=samples)
    add(pixels, "TiffData", IFD="0", PlaneCount=str(len(pixels)))
    if provenance:
        add(image, "AnnotationRef", ID="Annotation:0")
        note = add(add(root, "StructuredAnnotations"), "MapAnnotation", ID="Annotation:0", Namespace=PROVENANCE_KEY)
        values = add(note, "Value")
        for key, text in provenance.items():
            add(values, "M", K=key).text = text
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, encoding="us-ascii")
