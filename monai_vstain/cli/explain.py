"""``vstain explain``: the masks and the discriminator's attribution for one tile."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_vstain.engines import explain as explain_tile
from monai_vstain.engines.ecut.explanation import captioned
from monai_vstain.models import load_discriminator, load_model
from monai_vstain.slides import stem_of, write_png
from monai_vstain.utils import InputError, Result, staged_file


def explain(
    model: str,
    input: Path | None = None,
    at: Sequence[int] | None = None,
    size: int = 256,
    output_dir: Path = Path("explained"),
    mpp: float | None = None,
    channels: Sequence[str] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write ``NAME.xX_yY_SIZEpx.explained.png``, and the attribution's values as ``.npy``."""
    if input is None:
        raise InputError("--input is missing; give a label-free image.")
    loaded = load_model(model, device, bundle="ecut")
    discriminator = load_discriminator(model).to(next(loaded.network.parameters()).device)
    with loaded.open(input, mpp, channels) as slide:
        x, y = at or (slide.shape[1] // 2, slide.shape[0] // 2)
        if y >= slide.shape[0] or x >= slide.shape[1]:
            raise InputError(f"--at {x},{y}: lies outside {slide.name}, which is {slide.shape[1]} x {slide.shape[0]}.")
        picture = output_dir / f"{stem_of(slide.files[0])}.x{x}_y{y}_{size}px.explained.png"
        values = picture.with_suffix(".npy")
        result = Result((picture, values), None, overwrite, slide.files)
        result.check()
        stained = loaded.stain(*loaded.locate_tissue(slide))
        sides, centre = np.minimum(size, stained.shape), np.divide(stained.shape, slide.shape) * (y, x)
        corner = np.clip(centre - sides / 2, 0, stained.shape - sides).astype(int)
        found = explain_tile(loaded, discriminator, stained, corner.tolist(), sides.tolist())
    with result:
        write_png(picture, captioned(found.picture), None, loaded.provenance("Synthetic virtual stain, explained"))
        with staged_file(values) as file:
            np.save(file, found.attribution.values)
    total, difference = found.attribution.values.sum(), found.attribution.difference
    print(
        f"The attributions sum to {total:.4g}; the discriminator's score differs from mid-grey's by {difference:.4g}."
    )
    print(f"Wrote {picture}")
