"""``vstain register``: align two slides."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_vstain import registration
from monai_vstain.pairing.files import read_landmarks
from monai_vstain.registration.transform import DEFORMATION_FILE
from monai_vstain.registration.writing import check_compression
from monai_vstain.slides import decoding_once, open_slide, write_png
from monai_vstain.utils import InputError, Result, stage, write_atomically


@decoding_once()
def register(
    fixed: str,
    moving: str,
    output_dir: Path = Path("registered"),
    mpp: float | None = None,
    moving_mpp: float | None = None,
    channels: Sequence[str] | None = None,
    landmarks: Path | None = None,
    write_moved: bool = False,
    deformable: bool = True,
    annotations: Path | None = None,
    compression: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the transform and an overlay, and if asked the moved slide. A refused pair leaves nothing."""
    if compression and not write_moved:
        raise InputError("--compression: applies to the moved slide; add --write_moved.")
    field, moved, carried = (output_dir / name for name in (DEFORMATION_FILE, "moved.ome.tif", "moved.geojson"))
    results = [output_dir / name for name in ("transform.json", "transform.tfm", "overlay.png")]
    with (
        open_slide(fixed, mpp, channels) as here,
        open_slide(moving, moving_mpp) as there,
        Result(
            [*results, field, moved, carried],
            None,
            overwrite,
            filter(None, (*here.files, *there.files, landmarks, annotations)),
        ),
    ):
        check_compression(there, compression)
        start = read_landmarks(landmarks, here, there) if landmarks else None
        if annotations:  # A bad file is refused before the search.
            registration.carry_annotations(annotations, registration.Registration(np.eye(3), "given"))
        scans = registration.Scan(here), registration.Scan(there)
        found = registration.register_slides(*scans, start)
        print(f"{there.name} lies on {here.name} when {found.summary()}.", *found.cautions(here, there), sep="\n")
        for stale in (field, moved, carried):  # Earlier ones would not match the new transform.
            stage(None, stale)
        if deformable and found.resolution_px:
            found = replace(found, deformation=registration.fit_deformation(*scans, found.matrix, found.other_pieces))
        if found.deformation:
            print(f"A deformation moves parts of it by up to {np.hypot(*found.deformation.shifts).max():.1f} px more.")
        write_png(results[2], registration.draw_overlay(*scans, found.matrix, deformation=found.deformation))
        registration.write_transform(output_dir, found, here, there)
        if annotations:
            write_atomically(carried, json.dumps(registration.carry_annotations(annotations, found)))
        if write_moved:
            registration.write_moved(moved, here, there, found.matrix, compression, True, found.deformation)
    print(f"Wrote {results[0]}; check {results[2]}")
