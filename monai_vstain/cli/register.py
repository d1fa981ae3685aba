"""``vstain register``: align two slides."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from monai_vstain import registration
from monai_vstain.pairing.files import read_landmarks
from monai_vstain.registration.writing import check_compression
from monai_vstain.slides import open_slide, write_png
from monai_vstain.utils import InputError, Result, stage


def register(
    fixed: str,
    moving: str,
    output_dir: Path = Path("registered"),
    mpp: float | None = None,
    moving_mpp: float | None = None,
    channels: Sequence[str] | None = None,
    landmarks: Path | None = None,
    write_moved: bool = False,
    compression: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the transform and an overlay, and if asked the moved slide. A refused pair leaves nothing."""
    if compression and not write_moved:
        raise InputError("--compression: applies to the moved slide; add --write_moved.")
    moved = output_dir / "moved.ome.tif"
    results = [output_dir / name for name in ("transform.json", "transform.tfm", "overlay.png")]
    with (
        open_slide(fixed, mpp, channels) as here,
        open_slide(moving, moving_mpp) as there,
        Result([*results, moved], None, overwrite, filter(None, (*here.files, *there.files, landmarks))),
    ):
        check_compression(there, compression)
        start = read_landmarks(landmarks, here, there) if landmarks else None
        scans = registration.Scan(here), registration.Scan(there)
        found = registration.register_slides(*scans, start)
        print(f"{there.name} lies on {here.name} when {found.summary()}.", *found.cautions(here, there), sep="\n")
        write_png(results[2], registration.draw_overlay(*scans, found.matrix))
        registration.write_transform(output_dir, found, here, there)
        if write_moved:
            registration.write_moved(moved, here, there, found.matrix, compression, progress=True)
        else:
            stage(None, moved)  # An earlier one would not match the new transform.
    print(f"Wrote {results[0]}; check {results[2]}")
