"""``vstain demo``: train, stain and score on a scan simulated from one real stained image."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage

from monai_vstain.bundle import run_bundle, run_model
from monai_vstain.registration import apply_flow
from monai_vstain.reports import false_colour, to_picture
from monai_vstain.slides import ArraySlide, Slide, find_tissue, open_slide, thumbnail, write_png
from monai_vstain.transforms import SIMULATED_CHANNELS, random_flow, simulate_label_free, unit_range
from monai_vstain.utils import OVERWRITE, InputError, all_or_nothing, write_atomically, write_csv

_NOTE = (
    "SIMULATED DATA: the label-free scan was computed from the real stain, and the training targets were warped on "
    "purpose. These scores show that the pipeline works; they say nothing about real label-free scans."
)
_MAX_SIDE_PX, _MIN_PART_PX = 3072, 64
_SHARES = {"train": 0.65, "val": 0.15, "test": 0.2}


def _real_stain(path: Path | None) -> Slide:
    """The image; of a large slide, the square with the most tissue."""
    if path is None:
        from skimage.data import immunohistochemistry

        return ArraySlide(immunohistochemistry().transpose(2, 0, 1), name="scikit-image's immunohistochemistry")
    with open_slide(path) as slide:
        if slide.channels != 3 or min(slide.shape) < 4 * _MIN_PART_PX:
            raise InputError(f"{path}: the demo needs an RGB stain of at least {4 * _MIN_PART_PX} px a side; give one.")
        mask, size = find_tissue(slide), np.minimum(slide.shape, _MAX_SIDE_PX)
        density = ndimage.uniform_filter(
            mask.cells.astype(np.float32), (size / mask.cell_px).astype(int), mode="constant"
        )
        centre = np.multiply(np.unravel_index(density.argmax(), density.shape), mask.cell_px)
        corner = np.clip(centre - size / 2, 0, slide.shape - size)
        return ArraySlide(slide.read(corner.tolist(), size.tolist()), slide.mpp, slide.name)


def _bands(stain: Slide) -> dict[str, slice]:
    """Bands of rows that share the tissue as ``_SHARES`` says."""
    mask, rows = find_tissue(stain), stain.shape[0]
    if not mask.cells.any():
        raise InputError(f"{stain.name}: shows only glass; give a slide with tissue.")
    above = np.cumsum(mask.cells.sum(axis=1)) / mask.cells.sum()
    first, second = (int(np.searchsorted(above, s) * mask.cell_px[0]) for s in np.cumsum(list(_SHARES.values()))[:2])
    second = int(np.clip(second, 3 * _MIN_PART_PX, rows - _MIN_PART_PX))
    first = int(np.clip(first, 2 * _MIN_PART_PX, second - _MIN_PART_PX))
    return dict(zip(_SHARES, (slice(0, first), slice(first, second), slice(second, rows)), strict=True))


def _scan_file(scan: np.ndarray, mpp: tuple[float, float] | None) -> bytes:
    metadata: dict[str, Any] = {"axes": "CYX", "Description": _NOTE, "Channel": {"Name": list(SIMULATED_CHANNELS)}}
    metadata |= {"PhysicalSizeY": mpp[0], "PhysicalSizeX": mpp[1]} if mpp else {}
    data = io.BytesIO()
    # A fixed UUID makes the file, and so the run's fingerprint, the same each time.
    tifffile.imwrite(
        data, scan, ome=True, tile=(256, 256), metadata=metadata | {"UUID": "00000000-0000-4000-8000-000000000000"}
    )
    return data.getvalue()


def _simulate(stain: Slide, folder: Path, seed: int, overwrite: bool) -> np.ndarray:
    """Write the scan, its three parts and their manifest. The test part keeps its true stain."""
    random, real = np.random.default_rng(seed), unit_range(stain.read())
    scan = simulate_label_free(real, random)
    whole, content = folder / "simulated.ome.tif", _scan_file(scan, stain.mpp)
    same = whole.is_file() and whole.read_bytes() == content
    if folder.exists() and any(folder.iterdir()) and not (same or overwrite):
        raise InputError(f"{folder}: holds other files; {OVERWRITE}")
    rows = []
    with all_or_nothing():
        for split, band in _bands(stain).items():
            part = real[:, band]
            target = part if split == "test" else apply_flow(part, random_flow(part.shape[1:], 4.0, random, 192))
            rows.append(
                {"id": split, "input": f"{split}.ome.tif", "target": f"{split}.png", "split": split, "note": _NOTE}
            )
            write_atomically(folder / rows[-1]["input"], _scan_file(scan[:, band], stain.mpp))
            write_png(folder / rows[-1]["target"], to_picture(target), stain.mpp)
        write_csv(folder / "manifest.csv", rows)
        write_atomically(whole, content)
    return scan


def _write_comparison(path: Path, scan: np.ndarray, stained: Path, stain: Slide) -> None:
    with open_slide(stained) as virtual:
        panels = [false_colour(thumbnail(ArraySlide(scan), 900))]
        panels += [to_picture(unit_range(thumbnail(slide, 900))) for slide in (virtual, stain)]
        sized = [np.asarray(Image.fromarray(panel).resize(panels[0].shape[1::-1])) for panel in panels]
        write_png(path, np.hstack(sized), provenance={"description": f"Input, synthetic stain, real stain. {_NOTE}"})


def demo(
    slide: Path | None = None,
    output_dir: Path = Path("runs/demo"),
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Run the demo; ``options`` go to training, and ``device`` to every step."""
    print(_NOTE, flush=True)
    stain, data, model = _real_stain(slide), output_dir / "data", output_dir / "model"
    scan = _simulate(stain, data, seed, overwrite)
    common = {"overwrite": overwrite} | ({"device": options.pop("device")} if "device" in options else {})
    if "max_steps" not in options:
        options.setdefault("max_minutes", 3.5)
    manifest = data / "manifest.csv"
    run_bundle("registain", "training", manifest=manifest, output_dir=model, seed=seed, **common, **options)
    run_model(model, "inference", input=data / "simulated.ome.tif", output_dir=output_dir, **common)
    run_model(model, "evaluation", manifest=manifest, output_dir=output_dir, **common)
    _write_comparison(output_dir / "comparison.png", scan, output_dir / "simulated.stained.ome.tif", stain)
    print(
        f"The simulated input, the virtual stain and the real one are side by side in {output_dir / 'comparison.png'}"
    )
