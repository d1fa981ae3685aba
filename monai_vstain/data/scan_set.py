"""A manifest of high-magnification scans, checked and divided for training."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from monai_vstain.data.manifest import Row, notes_of, read_manifest
from monai_vstain.data.records import checked_splits, pixels_digest, record_of, shared_group_notes
from monai_vstain.data.scans import ScanPair, open_scan_pair, open_scans
from monai_vstain.networks import SCALES
from monai_vstain.utils import InputError, digest_files, digest_values


class ScanTrainingSet:
    """Opens and masks every ``train`` and ``val`` row, and lists all bad rows at once.

    Args:
        manifest: a CSV with an ``image`` column, and ``input`` where a real low-magnification scan exists.
        dataset_dir: what its paths are relative to; by default its own folder.
        channels: picks red, green and blue, where the files have more or another order.
        mpp: the pixel size in µm of ``input``, else of ``image``, for rows without one in an ``mpp`` column.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        model_mpp: the input pixel size of a model to go on from.

    Attributes:
        train: the scans to learn from.
        val: those that choose the model; the training scan itself if there is only one.
        mpp: the model's input pixel size: the median of the real inputs', else of eight times the images'.
        scales: those that some training image shows.
    """

    def __init__(
        self,
        manifest: Path | str,
        dataset_dir: Path | str | None = None,
        channels: Sequence[int | str] | None = None,
        mpp: float | None = None,
        group_by: str | None = None,
        seed: int = 0,
        model_mpp: float | None = None,
    ) -> None:
        rows = read_manifest(manifest, ("image",), dataset_dir)
        self.mpp = model_mpp or _usual_input_mpp(rows, mpp, channels)

        def read(row: Row) -> ScanPair | None:
            return None if row.split == "test" else open_scan_pair(row, self.mpp, mpp, channels)

        splits, scans = checked_splits(rows, read, group_by, seed)
        self.record, self.notes = record_of(rows, splits), notes_of(rows) + shared_group_notes(rows, splits)
        self.train, val = ([s for s, on in zip(scans, splits, strict=True) if s and on == w] for w in ("train", "val"))
        self.val = val or self.train
        if not any(scan.usable_tissue.cells.any() for scan in self.train):
            raise InputError(f"{manifest}: its train rows show only glass; add rows with tissue.")
        self.scales = [scale for scale in SCALES if any(scan.scale >= scale for scan in self.train)]
        self.digest = digest_values(*([_content(scan) for scan in part] for part in (self.train, self.val)))


def _content(scan: ScanPair) -> list[object]:
    return [pixels_digest(scan.row), scan.real and digest_files(scan.input.files), scan.input.mpp]


def _usual_input_mpp(rows: Sequence[Row], mpp: float | None, channels: Sequence[int | str] | None) -> float | None:
    real, simulated = [], []
    for row in rows:
        with suppress(InputError, OSError):  # Bad rows are reported later, all at once.
            if row.split != "test":
                high, low = open_scans(row, mpp, channels)
                with high, low or high:
                    real += [np.mean(low.mpp)] if low and low.mpp else []
                    simulated += [np.mean(high.mpp) * SCALES[-1]] if high.mpp and not low else []
    # A median that is one of the sizes: between a 20x and a 40x scan lies nothing that either shows.
    return float(np.percentile(real or simulated, 50, method="lower")) if real or simulated else None
