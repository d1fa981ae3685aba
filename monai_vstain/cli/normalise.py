"""``vstain normalise``: H&E slides in the colours of a reference."""

from __future__ import annotations

import logging.config
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_vstain.data import CohortItem, list_inputs
from monai_vstain.data.tables import MissingColumns
from monai_vstain.engines import CohortNormaliser
from monai_vstain.models import select_device
from monai_vstain.utils import InputError, installed_bundles, reuse_freed_memory


def _stained_inputs(source: Path, dataset_dir: Path | None) -> list[CohortItem]:
    """Whole slides: a manifest's ``regions`` do not count. Beside a target, ``mpp`` is the label-free scan's."""
    for column in ("target", "image", "input"):
        with suppress(MissingColumns):
            items = list_inputs(source, dataset_dir, column, ".normalised")
            dropped = {"regions", "mpp"} if column == "target" else {"regions"}
            kept = ({name: text for name, text in item.row.values.items() if name not in dropped} for item in items)
            return [item._replace(row=replace(item.row, values=row)) for item, row in zip(items, kept, strict=True)]
    raise InputError(f"{source}: has no header with a target or image column; add or rename one.")


def normalise(
    input: Path | None = None,
    output_dir: Path = Path("normalised"),
    dataset_dir: Path | None = None,
    device: str | None = None,
    **options: Any,
) -> None:
    if input is None:
        raise InputError("--input is missing; give an H&E slide, a folder or a manifest.")
    logging.config.fileConfig(installed_bundles()["registain"] / "configs/logging.conf", disable_existing_loggers=False)
    reuse_freed_memory()
    CohortNormaliser(_stained_inputs(input, dataset_dir), output_dir, device=select_device(device), **options).run()
