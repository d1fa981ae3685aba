"""``vstain qc``: grade the stain."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from monai_vstain.analysis import StainThresholds
from monai_vstain.pairing import grade_slides
from monai_vstain.utils import InputError

_THRESHOLDS = {"min_nuclear_fraction": "nuclear_fraction", "min_eosin": "eosin_intensity"}


def refuse_unused_thresholds(stain: str, given: Collection[str]) -> None:
    if stain != "he" and (unused := [name for name in (*_THRESHOLDS, "graded") if name in given]):
        raise InputError(f"--{unused[0]}: applies to H&E alone; leave out either it or --stain {stain}.")
    if "graded" in given and (unused := [name for name in _THRESHOLDS if name in given]):
        raise InputError(f"--{unused[0]}: would be replaced by the fit to --graded; give one or the other.")


def qc(source: str, output_dir: Path = Path("qc"), stain: str = "he", **given: Any) -> None:
    refuse_unused_thresholds(stain, given)
    thresholds = StainThresholds(**{name: given.pop(option) for option, name in _THRESHOLDS.items() if option in given})
    grade_slides(Path(source).expanduser(), output_dir, thresholds if stain == "he" else None, **given)
