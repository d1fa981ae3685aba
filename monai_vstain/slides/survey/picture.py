"""A survey as a picture, so that a user sees what was decided."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_vstain.slides.base import Slide
from monai_vstain.slides.survey.levels import tissue_levels
from monai_vstain.slides.survey.result import Cell, Survey
from monai_vstain.slides.views import thumbnail

_LONGEST_PX, _LEAST_WIDTH_PX, _LEGEND_PX = 1024, 640, 28
_STRIPES = {
    Cell.UNSCANNED: ("unscanned", (204, 121, 167)),
    Cell.GLASS: ("glass", (86, 180, 233)),
    Cell.INK: ("ink", (240, 228, 66)),
    Cell.INKED_TISSUE: ("tissue under ink", (213, 94, 0)),
}


def survey_picture(slide: Slide, survey: Survey) -> np.ndarray:
    """(rows, columns, 3) uint8: the slide, with stripes over all that is not clear tissue, above their legend."""
    small = thumbnail(slide, _LONGEST_PX).astype(np.float32)
    if survey.kind == "brightfield":
        shown = small / survey.full_scale
    else:
        low, high = tissue_levels(slide, survey)[..., None, None]
        shown = np.repeat(np.sqrt(((small - low) / (high - low)).clip(0, 1).max(axis=0, keepdims=True)), 3, axis=0)
    picture, (rows, columns) = (shown.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0), small.shape[1:]
    stripes = np.add.outer(np.arange(rows), np.arange(columns)) // 3 % 2 == 0
    page = Image.new("RGB", (max(columns, _LEAST_WIDTH_PX), rows + _LEGEND_PX), "white")
    draw, font, left, shares = ImageDraw.Draw(page), ImageFont.load_default(14), 8.0, survey.shares()
    for cell, (name, colour) in _STRIPES.items():
        cells = replace(survey.tissue, cells=survey.cells == cell).resized(slide.shape, (rows, columns))
        picture[cells.covers((0, 0), (rows, columns)) & stripes] = colour
        text = f"{name} {shares[cell.name.lower()]:.1%}"
        draw.rectangle((left, rows + 7, left + 14, rows + 21), colour)
        draw.text((left + 20, rows + 6), text, "black", font)
        left += 36 + draw.textlength(text, font)
    page.paste(Image.fromarray(picture))
    return np.asarray(page)
