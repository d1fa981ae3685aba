"""Super-resolution's data: high-magnification scans, any real low-magnification ones, and their patches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ignite.engine import Events

from monai_vstain.data.augmenting import augment, draw_seed
from monai_vstain.data.manifest import Row, notes_of, read_manifest
from monai_vstain.data.patches import TissuePatches
from monai_vstain.data.records import checked_splits, pixels_digest, record_of, shared_group_notes, train_and_val
from monai_vstain.data.sections import Section, make_section
from monai_vstain.networks import SCALES, halvings, match_colours
from monai_vstain.slides import (
    ArraySlide,
    Cell,
    GlassPrior,
    ResampledSlide,
    Slide,
    Source,
    TissueMask,
    at_pixel_size,
    open_slide,
    survey_slide,
)
from monai_vstain.transforms import RandStainJitter, check_stain, unit_range
from monai_vstain.transforms.degradation import RandScanDegradation, to_8_bits
from monai_vstain.utils import InputError, digest_files, digest_values, rank_and_world

_SLACK = 1.25  # An image may be this much too coarse for a scale, and still stand for it.
_MIN_SIDE_PX = 32


@dataclass(frozen=True)
class ScanPair(Section):
    """A section on the model's input grid, with ``target`` on a grid that is ``scale`` times as fine.

    Attributes:
        target: the high-magnification scan.
        scale: 8 for a 40x image under a 5x model, 4 for a 20x one, which shows nothing of x8.
        real: whether ``input`` is a scan. Otherwise it only gives the grid, and inputs are made from ``target``.
    """

    target: Slide = field(kw_only=True)
    scale: int = field(kw_only=True)
    real: bool = field(kw_only=True)

    @property
    def slides(self) -> tuple[Slide, ...]:
        return (self.target, self.input) if self.real else (self.target,)


def open_colour_scan(source: Source, mpp: float | None = None, channels: Sequence[int | str] | None = None) -> Slide:
    """A real RGB scan, as super-resolution learns from it and enlarges it."""
    slide = open_slide(source, mpp, channels)
    if slide.provenance.get("synthetic"):
        raise InputError(f"{slide.name}: is itself a generated image; give a real scan.")
    return check_stain(slide)


def find_stained_tissue(slide: Slide) -> TissueMask:
    """All that a scan from :func:`open_colour_scan` shows on its glass. Ink is enlarged like the rest."""
    survey = survey_slide(slide, GlassPrior("bright"))
    return replace(survey.tissue, cells=survey.cells >= Cell.INK)


def open_scans(row: Row, mpp: float | None, channels: Sequence[int | str] | None) -> tuple[Slide, Slide | None]:
    """A row's ``image`` and ``input``. A given pixel size is the input's, where there is one."""
    if not row.get("input"):
        return open_colour_scan(row.paths("image"), row.mpp_or(mpp), channels), None
    low = open_colour_scan(row.paths("input"), row.mpp_or(mpp, "input"), channels)
    return open_colour_scan(row.paths("image"), channels=channels), low


def largest_scale(ratio: float) -> int:
    """The largest scale that an image can stand for if it is ``ratio`` times as fine as the input; 1 for none."""
    return max((scale for scale in SCALES if scale <= ratio * _SLACK), default=1)


def _scale_within(ratio: float, high: Slide) -> int:
    if largest_scale(ratio) == 1:
        raise InputError(
            f"{high.name}: is only {ratio:.2g} times as fine as the model's input, so it shows nothing to enlarge to; "
            "give the high-magnification scan as image, or correct its pixel size by --mpp."
        )
    return largest_scale(ratio)


def _simulated(high: Slide, model_mpp: float | None) -> tuple[Slide, Slide, int]:
    if model_mpp and not high.mpp:
        raise InputError(f"{high.name}: has no pixel size, and the model needs one; give the image's by --mpp.")
    scale = _scale_within(model_mpp / max(high.mpp), high) if model_mpp and high.mpp else SCALES[-1]
    target = at_pixel_size(high, model_mpp and model_mpp / scale)
    grid = ResampledSlide(target, (max(target.shape[0] // scale, 1), max(target.shape[1] // scale, 1)))
    grid.mpp = target.mpp and (target.mpp[0] * scale, target.mpp[1] * scale)
    return grid, target, scale


def _scanned(high: Slide, low: Slide, model_mpp: float | None) -> tuple[Slide, Slide, int]:
    ratios = np.divide(high.shape, low.shape)
    same_shape = abs(high.shape[1] / ratios[0] - low.shape[1]) <= 1
    if not same_shape or (high.mpp and low.mpp and not np.allclose(ratios * high.mpp, low.mpp, rtol=0.05)):
        raise InputError(
            f"{high.name}: does not cover the area of {low.name}; align the two by 'vstain pair --scale 8'."
        )
    grid = at_pixel_size(low, model_mpp)
    scale = _scale_within(high.shape[0] / grid.shape[0], high)
    shape = grid.shape[0] * scale, grid.shape[1] * scale
    target = high if high.shape == shape else ResampledSlide(high, shape)
    target.mpp = grid.mpp and (grid.mpp[0] / scale, grid.mpp[1] / scale)
    return grid, target, scale


def open_scan_pair(
    row: Row, model_mpp: float | None, mpp: float | None = None, channels: Sequence[int | str] | None = None
) -> ScanPair:
    """Open and mask a row for a model whose input has ``model_mpp``. Regions are drawn on ``input``, else ``image``."""
    high, low = open_scans(row, mpp, channels)
    with high, low or high as main:
        grid, target, scale = _scanned(high, low, model_mpp) if low else _simulated(high, model_mpp)
        if min(grid.shape) < _MIN_SIDE_PX:
            raise InputError(f"{high.name}: gives an input of under {_MIN_SIDE_PX} px a side; use larger images.")
        if low:
            find_stained_tissue(high)  # Damage shows now, and not in the middle of training.
        mask = find_stained_tissue(main).resized(main.shape, grid.shape)
        section = make_section(row, main.shape, grid, mask)
        return ScanPair(**vars(section), target=target, scale=scale, real=low is not None)


def as_tensor(pixels: np.ndarray) -> torch.Tensor:
    """A scan's (3, H, W) pixels in [0, 1]."""
    return torch.from_numpy(unit_range(pixels))


def input_and_targets(
    high: torch.Tensor, scale: int, degradation: RandScanDegradation | None = None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """From (3, H, W) at ``scale``: a simulated 8-bit scan at 1 / ``scale`` of that size, and the truth from x2 up."""
    low, *targets = (level[0] for level in halvings(high[None], scale))
    return to_8_bits(low) if degradation is None else degradation(targets[0]), targets


def flatness(image: torch.Tensor) -> float:
    """The paper's measure of a (3, H, W) crop's detail: the larger of its rows' and columns' mean deviation."""
    return max(float(image.std(dim=axis, correction=0).mean()) for axis in (1, 2))


class FlatnessCurriculum:
    """Asks for ever more detail in a patch as training goes. It is also a handler, which tells it the budget.

    Args:
        rise: the threshold on :func:`flatness` grows by this,
        times: so many times over a whole run,
        most: up to this.
        tries: after so many flat patches, the last one passes.

    Example:
        >>> FlatnessCurriculum().threshold(0)
        0.0
    """

    def __init__(self, rise: float = 0.01, times: int = 24, most: float = 0.15, tries: int = 50) -> None:
        self.rise, self.times, self.most, self.tries = rise, times, most, tries
        self._patches, self._time_spent = math.inf, torch.zeros(()).share_memory_()  # The loader's workers read it.

    def attach(self, engine: Any) -> None:
        self._patches = (engine.max_steps or math.inf) * engine.loader.batch_size * rank_and_world()[1]
        if engine.max_minutes:
            engine.add_event_handler(Events.STARTED | Events.ITERATION_COMPLETED, self._note_time_spent)

    def _note_time_spent(self, engine: Any) -> None:
        self._time_spent.fill_(engine.state.elapsed / 60 / engine.max_minutes)

    def threshold(self, index: int) -> float:
        """For the patch of that index."""
        return min(self.most, self.rise * int(self.times * max(index / self._patches, float(self._time_spent))))


class ScanPatches(TissuePatches):
    """An endless dataset of ``image``, (3, P, P) in [0, 1], with ``x2``, ``x4`` and ``x8``.

    ``known`` says which of those three the scan is fine enough for; the others are zero. A real ``input`` is cut as it
    is, and its targets take its colours. Otherwise the input is simulated from the jittered, warped scan.
    ``augmentation`` then gets that input as ``image``, and the finest truth as ``label``.

    Args:
        scans: where patches come from.
        patch_size: P.
        degradation: simulates the input; by default bicubic halvings alone do.
        jitter: changes the stain.
        warp: the share of patches cut at any angle and zoom. Rows with ``regions`` have none.
        zoom: the most that such a patch is enlarged or reduced by.
        curriculum: rejects flat patches.
        options: the other arguments of :class:`TissuePatches`.
    """

    pairs: Sequence[ScanPair]

    def __init__(
        self,
        scans: Sequence[ScanPair],
        patch_size: int = 32,
        degradation: RandScanDegradation | None = None,
        jitter: RandStainJitter | None = None,
        warp: float = 0.0,
        zoom: float = 1.25,
        curriculum: FlatnessCurriculum | None = None,
        **options: Any,
    ) -> None:
        super().__init__(scans, patch_size, **options)
        self.degradation, self.jitter, self.curriculum = degradation, jitter, curriculum
        self.warp, self.zoom = warp, zoom
        # A coarser scan covers more area with its pixels, but teaches fewer scales.
        weights = [scan.scale for scan in scans]
        self._area = {kind: np.cumsum(np.diff(area, prepend=0) * weights) for kind, area in self._area.items()}

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([self.seed, index])
        least, tries = (self.curriculum.threshold(index), self.curriculum.tries) if self.curriculum else (0, 0)
        for _ in range(tries + 1):
            image, high = self._draw(random)
            if not least or flatness(image) >= least:
                break
        image, high = augment(self.augmentation, draw_seed(random), image=image, label=high).values()
        targets = [level[0] for level in halvings(high[None], high.shape[-1] // self.patch_size)[1:]]
        absent = [torch.zeros(3, *[self.patch_size * scale] * 2) for scale in SCALES[len(targets) :]]
        labels = {f"x{scale}": label for scale, label in zip(SCALES, targets + absent, strict=True)}
        return {"image": image, **labels, "known": torch.arange(len(SCALES)) < len(targets)}

    def _draw(self, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        chosen, corner, size = self._place(random)
        scan, slides = self.pairs[chosen], self._slides(chosen)

        def cut(slide: Slide, scale: int, offset: np.ndarray | int = 0) -> torch.Tensor:
            start = np.minimum(corner * scale + offset, slide.shape - size * scale)
            pixels = slide.read(start.tolist(), (size * scale).tolist())
            pixels = np.pad(pixels, [(0, 0), *((0, (self.patch_size - side) * scale) for side in size)], "symmetric")
            return as_tensor(pixels)

        if scan.real:
            image = cut(slides[1], 1)
            return image, match_colours(cut(slides[0], scan.scale)[None], image[None])[0]
        if scan.allowed is None and random.random() < self.warp:
            high = self._warped(slides[0], (corner + size / 2 + random.random(2)) * scan.scale, scan.scale, random)
        else:
            high = cut(slides[0], scan.scale, random.integers(scan.scale, size=2))
        for transform in filter(None, (self.jitter, self.degradation)):
            transform.set_random_state(int(random.integers(2**32)))
        high = self.jitter(high) if self.jitter else high
        return input_and_targets(high, scan.scale, self.degradation)[0], high

    def _warped(self, slide: Slide, centre: np.ndarray, scale: int, random: np.random.Generator) -> torch.Tensor:
        """A patch around ``centre`` at a random angle, mirror and zoom; the image is mirrored out where it ends."""
        side, angle = self.patch_size * scale, random.uniform(0, 2 * math.pi)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        axes = turn * (1, random.choice([-1, 1])) * self.zoom ** random.uniform(-1, 1) * side / 2
        reach = np.abs(axes[0]).sum() + 1
        start, end = np.clip([np.floor(centre - reach), np.ceil(centre + reach)], 0, slide.shape).astype(int)
        window, half = as_tensor(slide.read(start.tolist(), (end - start).tolist())), (end - start) / 2
        to_window = np.column_stack([axes, centre - start - half]) / half[:, None]
        grid = F.affine_grid(torch.tensor(to_window[None, [1, 0]]).float(), [1, 3, side, side], align_corners=False)
        return F.grid_sample(window[None], grid, padding_mode="reflection", align_corners=False)[0]

    def _slides(self, index: int) -> Sequence[Slide]:
        """A scan's slides: from memory, if it is small and there is room."""
        scan = self.pairs[index]
        needed = sum(math.prod(slide.shape) * slide.channels * slide.dtype.itemsize for slide in scan.slides)
        if index not in self._cache and needed <= min(self._room, 256 << 20):
            self._cache[index], self._room = [np.ascontiguousarray(s.read()) for s in scan.slides], self._room - needed
            scan.close()
        if index in self._cache:
            return [ArraySlide(pixels) for pixels in self._cache[index]]
        self._hold(scan)
        return scan.slides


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
        self.train, self.val = train_and_val(scans, splits)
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
                    real += [low.mean_mpp] if low and low.mean_mpp else []
                    simulated += [high.mean_mpp * SCALES[-1]] if high.mean_mpp and not low else []
    # A median that is one of the sizes: between a 20x and a 40x scan lies nothing that either shows.
    return float(np.percentile(real or simulated, 50, method="lower")) if real or simulated else None
