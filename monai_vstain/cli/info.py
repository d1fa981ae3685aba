"""``vstain info``: what we make of an image."""

from __future__ import annotations

import json
from pathlib import Path

from monai_vstain.slides import ChoiceNeeded, Slide, open_slide
from monai_vstain.utils import InputError


def _open(file: Path) -> Slide:
    """Only here does the message name a file's scenes, since it goes nowhere but to the terminal."""
    try:
        return open_slide(file)
    except ChoiceNeeded as needed:
        if not any(needed.names):
            raise
        names = ", ".join(f"{number} {name!r}" for number, name in enumerate(needed.names))
        raise InputError(f"{needed} They are {names}.") from None


def info(file: Path, as_json: bool = False) -> None:
    """Print an image's size, channels, pixel size and pyramid, without reading its pixels."""
    with _open(file) as slide:
        facts = {
            "path": slide.name,
            "format": slide.format,
            "width": slide.shape[1],
            "height": slide.shape[0],
            "channels": slide.channels,
            "channel_names": list(slide.channel_names),
            "rgb": slide.rgb,
            "dtype": slide.dtype.name,
            "mpp": [round(size, 9) for size in slide.mpp[::-1]] if slide.mpp else None,
            "levels": [[columns, rows] for rows, columns in slide.levels],
            "flat_field": slide.flat_fielded,
            "synthetic": slide.provenance.get("synthetic") == "true",
            "model": slide.provenance.get("model"),
        }
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    names = "RGB" if slide.rgb else ", ".join(map(repr, slide.channel_names)) if any(slide.channel_names) else "unnamed"
    lines = {
        "Format": slide.format,
        "Size": f"{facts['width']} x {facts['height']} px",
        "Channels": f"{slide.channels} of {slide.dtype.name}: {names}",
        "Pixel size": f"{slide.mpp[1]:.4g} x {slide.mpp[0]:.4g} µm" if slide.mpp else "unknown; give it by --mpp",
        "Levels": ", ".join(f"{columns} x {rows}" for rows, columns in slide.levels),
    }
    if slide.flat_fielded:
        lines["Shading"] = "corrected"
    if facts["synthetic"]:
        lines["Synthetic"] = f"yes, by the model {facts['model']!r}"
    print(slide.name, *(f"  {label:<11}{value}" for label, value in lines.items()), sep="\n")
