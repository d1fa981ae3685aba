"""``vstain info``: what we make of an image."""

from __future__ import annotations

import json
from pathlib import Path

from monai_vstain.slides import ChoiceNeeded, Slide, open_slide, survey_picture, survey_slide, write_png
from monai_vstain.utils import InputError, Result


def _open(file: Path) -> Slide:
    """Only here does the message name a file's scenes, since it goes nowhere but to the terminal."""
    try:
        return open_slide(file)
    except ChoiceNeeded as needed:
        if not any(needed.names):
            raise
        names = ", ".join(f"{number} {name!r}" for number, name in enumerate(needed.names))
        raise InputError(f"{needed} They are {names}.") from None


def info(file: Path, as_json: bool = False, picture: Path | None = None, overwrite: bool = False) -> None:
    """Print an image's size, channels, pixel size and pyramid, and what its survey finds."""
    if picture and picture.suffix.lower() != ".png":
        raise InputError(f"--picture: {picture} must end in .png.")
    with _open(file) as slide:
        survey = survey_slide(slide)
        bits = None if slide.dtype.kind == "f" else int(survey.full_scale).bit_length()
        if picture:
            with Result([picture], None, overwrite, slide.files):
                write_png(picture, survey_picture(slide, survey), None, {})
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
            "survey": {"kind": survey.kind, "bits": bits, "full_scale": survey.full_scale, **survey.shares()},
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
    shown = {name.replace("inked_tissue", "tissue under ink"): share for name, share in survey.shares().items()}
    lines |= {
        "Values": f"{bits} bits, up to {survey.full_scale:,}" if bits else f"floats, up to {survey.full_scale:g}",
        "Kind": survey.kind + (f", on {survey.tissue.background} glass" if survey.tissue.background else ""),
        "Shows": ", ".join(f"{share:.1%} {name}" for name, share in shown.items() if share or name == "tissue"),
    }
    if survey.tissue.cut_off.any():
        lines["Missing"] = "tissue ends at tiles that the file does not hold"
    if slide.flat_fielded:
        lines["Shading"] = "corrected"
    if facts["synthetic"]:
        lines["Synthetic"] = f"yes, by the model {facts['model']!r}"
    print(slide.name, *(f"  {label:<11}{value}" for label, value in lines.items()), sep="\n")
