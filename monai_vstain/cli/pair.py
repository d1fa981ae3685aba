"""``vstain pair``: from raw slide pairs to a training set."""

from __future__ import annotations

import shlex
from dataclasses import fields
from pathlib import Path
from typing import Any

from monai_vstain.cli.qc import refuse_unused_thresholds
from monai_vstain.pairing import FieldOptions, Limits, PairingRun
from monai_vstain.utils import InputError, join_ranks


def pair(manifest: Path | None = None, output_dir: Path = Path("paired"), **given: Any) -> None:
    if manifest is None:
        raise InputError("--manifest is missing; give a CSV with the input and target of each slide pair.")
    if "model" not in given and (unused := [name for name in ("min_psnr", "min_ssim") if name in given]):
        raise InputError(f"--{unused[0]}: applies to a model's scores; add --model.")
    refuse_unused_thresholds(given.get("stain", "he"), given)
    options, limits = (
        {f.name: given.pop(f.name) for f in fields(kind) if f.name in given} for kind in (FieldOptions, Limits)
    )
    join_ranks()
    written = PairingRun(manifest, output_dir, FieldOptions(**options), Limits(**limits), **given).run()
    bundle = "msr" if "scale" in options else "registain"
    if written:
        print(f"Next: vstain train {bundle} --manifest {shlex.quote(str(written))}")
