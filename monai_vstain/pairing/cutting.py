"""The work on one slide pair: register it, lay fields, and align, cut and measure each."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np

from monai_vstain import data
from monai_vstain.analysis import fitting_field_size, lay_fields
from monai_vstain.data.regions import allowed_cells
from monai_vstain.pairing.files import read_landmarks
from monai_vstain.pairing.gauge import Gauge
from monai_vstain.pairing.jobs import PairJob
from monai_vstain.pairing.records import FieldRecord, PairRecord, field_files, fine_file
from monai_vstain.registration import (
    Box,
    Registration,
    Scan,
    WarpedSlide,
    align_field,
    draw_overlay,
    read_transform,
    register_slides,
    write_transform,
)
from monai_vstain.registration.affine import move, scale_of, scaling, translation
from monai_vstain.registration.matching import MIN_STRENGTH, match_blocks
from monai_vstain.registration.whole_slide import as_scan
from monai_vstain.registration.writing import write_lossless
from monai_vstain.reports import false_colour
from monai_vstain.slides import ArraySlide, Slide, in_srgb, open_slide, thumbnail, write_png
from monai_vstain.transforms import check_stain
from monai_vstain.utils import InputError, Interval, staged_file

_PAPER_FIELD_PX, _PAPER_MARGIN_PX = 2048, 600
_CHECKPOINT_S, _PROGRESS_S = 5, 30
_REGION_CELLS = 2048


def _like(slide: Slide, pixels: np.ndarray, mpp: tuple[float, float] | None) -> Slide:
    copy = ArraySlide(pixels, mpp, slide.name)
    copy.channel_names, copy.rgb = slide.channel_names, slide.rgb
    return copy


def trim_to_scan(box: Box, matrix: np.ndarray, frame: Box) -> Box | None:
    """``box``, shrunk until the moving slide's ``frame`` covers it; None if that leaves under half."""
    back, edges = np.linalg.inv(matrix), np.array([box.x, box.y, box.x + box.width, box.y + box.height], int)
    step = max(1, round(box.side / 256))
    while (edges[2:] - edges[:2]).clip(0).prod() >= box.width * box.height / 2:
        trimmed = Box(*edges[:2].tolist(), *(edges[2:] - edges[:2]).tolist())
        beyond = np.abs(move(back, trimmed.points()) - frame.centre) - np.array(frame[2:]) / 2
        out = beyond.max(axis=1).clip(0)  # Top left, top right, bottom left, bottom right.
        if out.max() <= 0.5:
            return trimmed
        # The corner that is furthest out comes in along whichever axis brings it back sooner.
        corner = int(out.argmax())
        axis = int(np.abs(back[beyond[corner].argmax(), :2]).argmax())
        far = (corner >> axis) & 1
        edges[axis + 2 * far] += -step if far else step
    return None


class PairCutter:
    """Brings one pair's folder up to date. Slides are only read for what its record lacks.

    Args:
        job: the pair.
        fingerprint: the job's. A record with another one is replaced.
    """

    def __init__(self, job: PairJob, fingerprint: str) -> None:
        self.job, self.fingerprint, self.options = job, fingerprint, job.options
        self.source = open_slide(job.row.paths("input"), self.options.mpp)
        self.target = in_srgb(check_stain(open_slide(job.row.paths("target"), self.options.target_mpp)))
        self._calibrated: Gauge | None = None
        if generated := [slide for slide in (self.source, self.target) if slide.provenance.get("synthetic")]:
            raise InputError(f"{generated[0].name}: is a generated image; train on real scans only.")

    @cached_property
    def _scans(self) -> tuple[Scan, Scan]:
        return as_scan(open_slide(self.source, channels=self.options.channels)), as_scan(self.target)

    def _gauge(self, registration: Registration) -> Gauge:
        self._calibrated = self._calibrated or Gauge(*self._scans, registration.matrix)
        return self._calibrated

    def _register(self) -> Registration:
        if self.options.aligned:
            data.open_target(self.job.row, self.source).close()
            matrix = scaling(*np.divide(self.source.shape, self.target.shape)[::-1])
            return Registration(matrix, "given")
        if path := self.job.file("transform"):
            return read_transform(path, self.source, self.target)
        path = self.job.file("landmarks")
        start = read_landmarks(path, self.source, self.target) if path else None
        return register_slides(*self._scans, start)

    def _alignment_warnings(self, matrix: np.ndarray) -> list[str]:
        """For a pair that is said to be aligned: whether its tissue says so too."""
        fixed, moving = self._scans
        match = match_blocks(fixed, moving, matrix, fixed.content, max(1.0, fixed.content.side / 192))
        if match.strength < MIN_STRENGTH:
            return ["It is given as aligned, but its tissue does not confirm that; look at the overlay."]
        shift = float(
            np.linalg.norm(move(match.matrix @ np.linalg.inv(matrix), match.points) - match.points, axis=1).mean()
        )
        return [f"It is given as aligned, but lies {shift:.0f} px off."] if shift > max(5, match.step) else []

    def _survey(self) -> PairRecord:
        registration, folder, scale = self._register(), self.job.folder, self.options.scale or 1
        if self.options.scale and scale > data.largest_scale(finer := 1 / scale_of(registration.matrix)):
            raise InputError(
                f"{self.target.name}: is only {finer:.2g} times as fine as its input; "
                "lower --scale, or give the low-magnification scan as input."
            )
        fixed, moving = self._scans
        gauge = self._gauge(registration)
        side = self.options.field_size or fitting_field_size(self.source.shape, _PAPER_FIELD_PX // scale)
        boxes = lay_fields(self.source.shape, side)
        fields = [
            FieldRecord(f"{self.job.name}_x{box.x}_y{box.y}_w{box.width}", list(map(int, box)), share)
            for box, share in zip(boxes, gauge.tissue_shares(boxes, side), strict=True)
            if share
        ]
        notes = (
            self._alignment_warnings(registration.matrix)
            if self.options.aligned
            else registration.cautions(self.source, self.target)
        )
        (folder / "record.json").unlink(missing_ok=True)
        for stale in folder.glob("fields/*_x*_y*_w*.ome.tif"):
            stale.unlink()
        write_transform(folder, registration, self.source, self.target)
        write_png(folder / "overlay.png", draw_overlay(fixed, moving, registration.matrix))
        write_png(folder / "overview.png", false_colour(thumbnail(ArraySlide(fixed.overview), 800)))
        in_place = self.options.aligned and len(boxes) == 1 and self.source.shape == self.target.shape
        shape, colour = list(self.source.shape), gauge.colour
        return PairRecord(self.fingerprint, shape, side, registration.as_json(), colour, notes, in_place, fields)

    def _mark_excluded(self, record: PairRecord, registration: Registration) -> None:
        """A field is out if any of it is, by regions drawn on the input or on the stained slide."""
        for field in record.fields:
            field.excluded = False
        for column, slide in (("regions", self.source), ("target_regions", self.target)):
            if (path := self.job.file(column)) is None:
                continue
            cell = max(1.0, max(slide.shape) / _REGION_CELLS)
            allowed = allowed_cells(path, [math.ceil(side / cell) for side in slide.shape], (cell, cell))
            if not allowed.any():
                raise InputError(
                    f"{path}: leaves nothing of {slide.name} to use; check that it was drawn on that slide."
                )
            for field in record.fields:
                to_slide = np.eye(3)
                if slide is self.target:
                    own = field.moving_to_fixed
                    to_slide = np.linalg.inv(
                        registration.matrix_in(field.area) if own is None else np.vstack([own, [0, 0, 1]])
                    )
                # Outlines are drawn with their border cells, so a region that only abuts a field is left out of it.
                inner = field.area.grown(-min(1.5 * cell / np.linalg.norm(to_slide[0, :2]), min(field.box[2:]) / 4))
                count = math.ceil(1.5 * max(inner.moved(to_slide)[2:]) / cell) + 1
                x, y = (
                    (move(to_slide, inner.points(count)) / cell)
                    .astype(int)
                    .clip(0, np.array(allowed.shape[::-1]) - 1)
                    .T
                )
                field.excluded |= not allowed[y, x].all()

    def _cut(self, record: PairRecord, field: FieldRecord, registration: Registration) -> None:
        fixed, moving = self._scans
        matrix, method, measures = registration.matrix, "given", {}
        if not self.options.aligned:
            starts = [registration.matrix_in(field.area), *registration.other_pieces]
            given = self.options.margin
            margin = record.side_px * _PAPER_MARGIN_PX / _PAPER_FIELD_PX if given is None else given
            found = align_field(fixed, moving, starts, field.area, margin, self.options.mutual_information)
            matrix, method, measures = found.matrix, found.method, {"agreement": found.agreement}
            measures |= {"resolution_px": found.resolution_px} if found.resolution_px else {}
        box = trim_to_scan(field.area, matrix, moving.frame)
        if box is None:
            field.method = "outside"
            return
        x, y, width, height = map(int, box)
        source = _like(self.source, self.source.read((y, x), (height, width)), self.source.mpp)
        if np.array_equal(matrix, np.eye(3)):
            stain = self.target.read((y, x), (height, width))
        else:
            stain = WarpedSlide(self.target, translation(-x, -y) @ matrix, (height, width)).read()
        target = _like(self.target, stain, self.source.mpp)
        target.rgb = True
        if not record.in_place:
            for path, slide in zip(field_files(self.job.folder, field), (source, target), strict=True):
                with staged_file(path) as file:
                    write_lossless(file, [slide])
        if scale := self.options.scale:
            mpp = self.source.mpp and (self.source.mpp[0] / scale, self.source.mpp[1] / scale)
            to_field, shape = scaling(scale) @ translation(-x, -y) @ matrix, (height * scale, width * scale)
            with staged_file(fine_file(self.job.folder, field)) as file:
                write_lossless(file, [WarpedSlide(self.target, to_field, shape, mpp)])
        chosen = open_slide(source, channels=self.options.channels)
        field.measures = measures | self._gauge(registration).measure(chosen, target)
        field.box, field.moving_to_fixed, field.scored_by = [x, y, width, height], matrix[:2].tolist(), ""
        field.method = method

    def _is_done(self, record: PairRecord, field: FieldRecord) -> bool:
        if field.method in ("", "outside"):
            return bool(field.method)
        files = [] if record.in_place else list(field_files(self.job.folder, field))
        files += [fine_file(self.job.folder, field)] if self.options.scale else []
        return all(path.is_file() for path in files)

    def run(self, min_tissue: float, insisted: Collection[str]) -> PairRecord:
        """Cut and measure the allowed fields that have ``min_tissue``, and those whose ids are ``insisted`` on."""
        with self.source, self.target:
            record, folder = PairRecord.load(self.job.folder), self.job.folder
            pictures = all((folder / name).is_file() for name in ("overlay.png", "overview.png"))
            if record is None or record.fingerprint != self.fingerprint or not pictures:
                record = self._survey()
                record.save(folder)
            given = self.job.file("transform")  # The record does not hold its deformation.
            registration = self._register() if given else Registration.from_json(record.registration)
            self._mark_excluded(record, registration)
            wanted = [f for f in record.fields if f.id in insisted or (f.tissue >= min_tissue and not f.excluded)]
            missing = [field for field in wanted if not self._is_done(record, field)]
            saving, showing = Interval(_CHECKPOINT_S), Interval(_PROGRESS_S)
            for index, field in enumerate(missing):
                self._cut(record, field, registration)
                if saving.has_passed():
                    record.save(folder)
                if showing.has_passed():
                    print(f"{self.job.name}: {index + 1} of {len(missing)} fields", flush=True)
            if missing:
                record.save(folder)
                self._mark_excluded(record, registration)  # Now by each field's own matrix, as a rerun would.
            return record
