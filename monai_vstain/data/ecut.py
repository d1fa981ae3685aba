"""E-CUT's data: a manifest's ``input`` and ``target`` columns as two independent lists.

An unpaired model stores these steps, and repeats them on every slide. ``--preprocess`` picks among them.

- ``contrast`` stretches each channel between its 0.1 and 99.9 percentiles, or up to the glass level. Bright nuclei are
  then inverted.
- ``denoise`` takes a median of 3 x 3 px.
- ``background`` whitens areas of 9 px or more at the glass level. Glass that is as dark as nuclei must be 41 px wide,
  and its level follows each slide's own.
- ``guess`` lets the channel that shows round spots best, or ``--nuclear``, outweigh the others. With bright nuclei it
  may widen gaps by up to 3 px, since glowing tissue seems to fill them.

Nuclei in the stain are the darkest of three Otsu classes, and the input's threshold takes the same share of its tissue.
Stains are resampled to the inputs' pixel size. A row's ``mpp`` and ``regions`` belong to its input.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from monai_vstain.data.colour_fit import least_squares_colours
from monai_vstain.data.first_guess import fit_first_guess
from monai_vstain.data.held_out import HeldOutRows
from monai_vstain.data.label_free_set import LabelFreeSet
from monai_vstain.data.levels import (
    GlassLevel,
    fit_preparation,
    fit_thresholds,
    fit_tone_map,
    pool_glass_level,
    smooth_grey,
)
from monai_vstain.data.manifest import Row, notes_of, read_manifest
from monai_vstain.data.patches import UnpairedPatches
from monai_vstain.data.records import (
    all_of,
    checked_splits,
    pixels_digest,
    record_of,
    shared_group_notes,
    train_and_val,
)
from monai_vstain.data.sections import Section, make_section
from monai_vstain.data.splits import refuse_group_leaks
from monai_vstain.losses import StructureFloorLoss
from monai_vstain.networks import ToneMap
from monai_vstain.slides import Cell, ChannelView, GlassPrior, Slide, at_pixel_size, in_srgb, open_slide, survey_slide
from monai_vstain.transforms import Moments, ScaleChannels, check_stain, pool_moments, tissue_moments, white_of
from monai_vstain.utils import InputError, digest_values

_SAMPLED_PATCHES, _SAMPLED_CELLS = 384, 100_000


def _stain_of(row: Row) -> Row:
    """Beside an input, ``mpp`` and ``regions`` belong to that input."""
    own = {"mpp": "", "regions": ""} if row.get("input") else {}
    stated = {"mpp": row.get("target_mpp")} if row.get("target_mpp") else {}
    return replace(row, values=row.values | own | stated, image_column="target")


def read_lists(manifest: Path | str, dataset_dir: Path | str | None = None) -> tuple[list[Row], list[Row]]:
    """The rows that name an input, and those that name a stain, each with that as its main image."""
    rows = read_manifest(manifest, ("input", "target"), dataset_dir, matched=False)
    for column in ("input", "target"):
        if not any(row.get(column) for row in rows):
            raise InputError(f"{manifest}: its {column} column is empty; list label-free images and real stains.")
    return [row for row in rows if row.get("input")], [_stain_of(row) for row in rows if row.get("target")]


def open_stain(row: Row, model_mpp: float | None, target_mpp: float | None = None) -> tuple[Slide, Slide]:
    """A row's real stain as stored, and at the pixel size of the inputs."""
    stored = in_srgb(check_stain(open_slide(row.paths("target"), row.mpp_or(target_mpp))))
    if stored.synthetic:
        raise InputError(f"{stored.name}: is itself a generated image; give a real stain.")
    if model_mpp and not stored.mpp:
        raise InputError(
            f"{stored.name}: has no pixel size, and must be brought to the inputs' {model_mpp:.4g} µm/px; "
            "give it by --target_mpp, or in a target_mpp column."
        )
    return stored, at_pixel_size(stored, model_mpp)


class HeldOutLists(HeldOutRows):
    """The held-out rows of two independent lists.

    Attributes:
        inputs: the label-free images to stain.
        stains: the real stains to compare them with; all of the manifest's where none is held out.
    """

    def __init__(
        self, manifest: Path | str, trained_on: Sequence[Mapping[str, str]], dataset_dir: Path | str | None = None
    ) -> None:
        super().__init__(manifest, trained_on, dataset_dir)
        self.inputs, self.stains = ([r for r in self.rows if r.image_column == c] for c in ("input", "target"))
        if not self.inputs:
            raise InputError(f"{manifest}: its {self.which} rows hold no input that the model never saw; add some.")
        if not self.stains:
            self.stains = self._all_stains
            self.rows += self.stains
            self.notes.append("No real stain is held out, so the distances are to stains that the model learned from.")

    def _read(self, dataset_dir: Path | str | None) -> list[Row]:
        inputs, self._all_stains = read_lists(self.manifest, dataset_dir)
        return inputs + self._all_stains


class _Surveyed(NamedTuple):
    section: Section
    moments: Moments
    mean: np.ndarray  # (channels, cell rows, cell columns)
    cells: np.ndarray
    digest: str


def _survey(row: Row, stored: Slide, on_grid: Slide, prior: GlassPrior) -> _Surveyed:
    survey = survey_slide(stored, prior)
    section = make_section(row, stored.shape, on_grid, survey.clear_tissue.resized(stored.shape, on_grid.shape))
    moments, digest = tissue_moments(on_grid, section.usable_tissue), digest_values(pixels_digest(row), stored.mpp)
    return _Surveyed(section, moments, survey.mean, survey.cells, digest + row.get("slide"))


def _sampled(cells: Sequence[np.ndarray]) -> np.ndarray:
    """An even sample of the last two axes of each array, joined."""
    step = 1 + sum(part[0].size if part.ndim == 3 else part.size for part in cells) // _SAMPLED_CELLS
    return np.concatenate([part.reshape(*part.shape[:-2], -1)[..., ::step] for part in cells], axis=-1)


class _Domain:
    """One list's training and validation sections, with a sample of what the training surveys found."""

    def __init__(self, splits: Sequence[str], surveyed: Sequence[_Surveyed]) -> None:
        self.train, self.val = train_and_val(surveyed, splits)
        self.moments = pool_moments(item.moments for item in self.train)
        self.cells = _sampled([item.cells for item in self.train])

    def sampled_means(self, scalings: Sequence[ScaleChannels]) -> np.ndarray:
        """(channels, N) scaled means of the same cells as ``cells``."""
        return _sampled([scale(item.mean).numpy() for item, scale in zip(self.train, scalings, strict=True)])


class UnpairedTrainingSet(LabelFreeSet):
    """Opens and reads every image of a manifest, lists all bad rows at once, and fits what a model stores.

    Args:
        manifest: a CSV with ``input`` and ``target`` columns, in which either cell of a row may be empty.
        nuclei: ``bright`` or ``dark``, as they look in the inputs.
        dataset_dir: what its paths are relative to; by default its own folder.
        preprocess: any of ``contrast``, ``denoise``, ``background`` and ``guess``.
        thresholds: the grey levels below which the prepared input and the stain show nuclei; by default fitted.
        target_mpp: the stains' pixel size in µm, for those without one in the manifest.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        nuclear: the channel that shows nuclei, by name or index; by default ``guess`` looks for one.
        headroom: of ``PrepareLabelFree``.
        inputs: the arguments of :class:`LabelFreeSet`, but for its rows.

    Attributes:
        train: the label-free training sections, with ``train_scalings``.
        val: those that choose the model, with ``val_scalings``.
        train_stains: the real stains to learn from, at the inputs' pixel size.
        val_stains: those that validation compares with.
        prepare: from a scaled input to dark nuclei on white glass.
        tone_map: the histogram-matched baseline, as ``ToneMap`` takes it.
        tone_structure: how well that baseline's detail correlates with the prepared input's.
    """

    def __init__(
        self,
        manifest: Path | str,
        nuclei: str | None,
        dataset_dir: Path | str | None = None,
        preprocess: Collection[str] = ("contrast", "background"),
        thresholds: Sequence[float] | None = None,
        target_mpp: float | None = None,
        group_by: str | None = None,
        seed: int = 0,
        nuclear: int | str | None = None,
        headroom: float = 0.0,
        **inputs: Any,
    ) -> None:
        if nuclei not in ("bright", "dark"):
            raise InputError(
                "--nuclei is missing; say whether nuclei look bright or dark in the label-free images, "
                "which cannot be told from unpaired data."
            )
        lists = read_lists(manifest, dataset_dir)
        super().__init__(lists[0], **inputs)
        self._target_mpp = target_mpp
        source, stain = self._read(lists, group_by, seed)
        self.moments = source.moments
        self.train_scalings, self.val_scalings = (
            self._scalings([item.section.row for item in part], [item.moments for item in part])
            for part in (source.train, source.val)
        )
        whites = [ScaleChannels([0] * 3, [white_of(item.section.input.dtype)] * 3) for item in stain.train]
        self.train, self.train_stains = ([item.section for item in domain.train] for domain in (source, stain))
        for name, sections in (("inputs", self.train), ("stains", self.train_stains)):
            if not any(section.usable_tissue.cells.any() for section in sections):
                raise InputError(f"{manifest}: its train {name} show only glass; add rows with tissue.")
        self.val, self.val_stains = ([item.section for item in domain.val] for domain in (source, stain))
        glass = self._fit_glass(source, stain, whites)

        patches = UnpairedPatches(self.train, self.train_scalings, self.train_stains, patch_size=64, cache_mb=0)
        sample = torch.utils.data.default_collate([patches[index] for index in range(_SAMPLED_PATCHES)])
        self.prepare = fit_preparation(sample["image"].numpy(), glass, nuclei == "bright", preprocess)
        index = None if nuclear is None else ChannelView(self.train[0].input, [nuclear], "--nuclear").indices[0]
        self.prepare = self.prepare.changed(nuclear=index)
        if "guess" in preprocess:
            self.prepare = fit_first_guess(self.prepare, sample["image"], sample["label"])
        if self.prepare.nuclear is not None:
            self.notes.append(f"Nuclei were taken to show in channel {self.prepare.nuclear}; --nuclear names another.")
        self._fit_tones(sample["image"], sample["label"].numpy(), thresholds)
        self.prepare = self.prepare.changed(headroom=headroom)
        if glass and glass.bright == (nuclei == "bright"):
            self.notes.append(
                f"Glass and nuclei are both {nuclei} here, so small gaps may be stained as nuclei; see the masks."
            )

    def _survey_input(self, row: Row) -> _Surveyed:
        with self._open_input(row) as stored:
            source = self._matched(stored)
            return _survey(row, source, at_pixel_size(source, self.mpp), GlassPrior(label_free=True))

    def _survey_stain(self, row: Row) -> _Surveyed:
        stored, on_grid = open_stain(row, self.mpp, self._target_mpp)
        with stored:
            return _survey(row, stored, on_grid, GlassPrior("bright"))

    def _read(self, lists: Sequence[Sequence[Row]], group_by: str | None, seed: int) -> list[_Domain]:
        inputs, stains = all_of(
            lambda: checked_splits(lists[0], self._survey_input, group_by, seed),
            lambda: checked_splits(lists[1], self._survey_stain, group_by, seed),
        )
        rows, splits, domains = [*lists[0], *lists[1]], inputs[0] + stains[0], [_Domain(*inputs), _Domain(*stains)]
        refuse_group_leaks(rows, splits)
        self.record = record_of(rows, splits)
        self.notes = notes_of(rows) + shared_group_notes(lists[0], inputs[0])
        if not self.mpp:
            self.notes.append("The inputs have no pixel size, so the stains were taken to be at the same scale.")
        self.digest = digest_values([[item.digest for item in part] for d in domains for part in (d.train, d.val)])
        return domains

    def _fit_glass(self, source: _Domain, stain: _Domain, whites: Sequence[ScaleChannels]) -> GlassLevel | None:
        """Set the stains' ``background`` and the prior of the inputs' glass, and return its scaled level."""
        colours, glass = stain.sampled_means(whites), stain.cells == Cell.GLASS
        lightest = glass if glass.any() else colours.mean(axis=0) >= np.percentile(colours.mean(axis=0), 99.9)
        self.background = np.rint(np.median(colours[:, lightest], axis=1).clip(0, 1) * 255).astype(int).tolist()
        scanned = source.cells != Cell.UNSCANNED
        brightness = source.sampled_means(self.train_scalings).mean(axis=0)
        level = pool_glass_level(brightness[scanned], source.cells[scanned] == Cell.GLASS)
        tissue = _sampled([item.mean.mean(axis=0) for item in source.train])[source.cells == Cell.TISSUE]
        if level and (solid := ~level.covers(brightness[source.cells == Cell.TISSUE])).any():
            tissue = tissue[solid]  # The rim of tissue is mostly glass, and would hide another slide's glass.
        self.glass = GlassPrior(
            ("bright" if level.bright else "dark") if level else None,
            np.percentile(tissue, [5, 95]).tolist() if self.scaling == "fixed" else None,
        )
        return level

    def _fit_tones(self, scaled: torch.Tensor, stains: np.ndarray, thresholds: Sequence[float] | None) -> None:
        prepared = self.prepare(scaled)
        self.thresholds = list(
            thresholds or fit_thresholds(smooth_grey(prepared), smooth_grey(stains), self.background)
        )
        self.tone_map = fit_tone_map(prepared.numpy(), stains)
        toned = ToneMap(self.tone_map)(prepared)
        self.tone_structure = 1 - float(StructureFloorLoss(1, 5, 41)(toned, prepared))
        inputs, matched = (x.transpose(0, 1).flatten(1)[:, ::16] for x in (scaled, toned))
        self.colour_map = least_squares_colours(inputs.numpy(), matched.numpy())
