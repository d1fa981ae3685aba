"""A manifest's targets: the column ``target``, or a column ``target_NAME`` for each of several."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_vstain.data.manifest import Row, check_each, read_manifest
from monai_vstain.data.tables import MissingColumns, plain_column
from monai_vstain.slides import (
    SUFFIXES,
    Cell,
    GlassPrior,
    Slide,
    Survey,
    in_srgb,
    match_channels,
    open_slide,
    survey_slide,
)
from monai_vstain.transforms import Target, check_stain
from monai_vstain.transforms.targets import TARGET_NAME, choose_targets, in_order
from monai_vstain.utils import InputError

logger = logging.getLogger(__name__)

_NOT_TARGETS = ("target_mpp", "target_regions", "target_kind")
_GLANCES, _MOST_CHANNELS = 3, 64


def _named_columns(row: Row) -> dict[str, str]:
    """By name, the columns ``target_NAME``."""
    found = ((re.fullmatch(r"target[\s_-]+(.+)", column, re.IGNORECASE), column) for column in row.values)
    return {re.sub(r"\s+", "_", m[1]): column for m, column in found if m and plain_column(column) not in _NOT_TARGETS}


def target_columns(row: Row) -> list[str]:
    """The columns in which a row has a real stain."""
    return [
        column for column in (["target"] if "target" in row.values else _named_columns(row).values()) if row.get(column)
    ]


def read_pairs(manifest: Path | str, dataset_dir: Path | str | None = None) -> list[Row]:
    """The rows of a manifest with ``input`` and either ``target`` or columns ``target_NAME``."""
    try:
        rows = read_manifest(manifest, ("input", "target"), dataset_dir)
    except MissingColumns:
        with suppress(MissingColumns):
            if _named_columns((rows := read_manifest(manifest, ("input",), dataset_dir))[0]):
                return rows
        raise
    for column in _named_columns(rows[0]).values():
        if any(row.get(column).lower().endswith(SUFFIXES) for row in rows):
            logger.warning(
                "%s: %s is not used beside target; to learn both, rename target to target_NAME.", manifest, column
            )
    return rows


def list_targets(rows: Sequence[Row], kinds: str = "brightfield", names: Sequence[str] | None = None) -> list[Target]:
    """The name and kind of each target, from the header and the options ``--target_kind`` and ``--targets``."""
    columns = {"": "target"} if "target" in rows[0].values else _named_columns(rows[0])
    if odd := [column for name, column in columns.items() if name and not TARGET_NAME.fullmatch(name)]:
        raise InputError(f"{rows[0].table}: the column {odd[0]!r} cannot name a file; use letters and digits.")
    if twice := [name for name, count in Counter(map(plain_column, columns.values())).items() if count > 1]:
        raise InputError(f"{rows[0].table}: has the column {twice[0]!r} twice; delete or rename one.")
    given = {name.casefold(): kind for name, _, kind in (part.rpartition("=") for part in kinds.split(","))}
    if unknown := set(given) - {"", *map(str.casefold, columns)}:
        raise InputError(f"--target_kind {kinds}: the manifest has no column target_{min(unknown)}; check the name.")
    targets = [Target(name, given.get(name.casefold(), given.get("", "brightfield"))) for name in columns]
    return choose_targets(targets, names, "the manifest") if names else targets


def rows_with(rows: Sequence[Row], targets: Sequence[Target]) -> list[Row]:
    """Those that have any of ``targets``. A row without any stain at all is refused."""
    check_each([row for row in rows if not target_columns(row)], lambda row: row.paths(targets[0].column))
    return [row for row in rows if any(row.get(target.column) for target in targets)]


def open_real(row: Row, target: Target, mpp: float | None = None) -> Slide:
    """A row's real stain as ``target``'s kind is read: brightfield as sRGB over its full range, others as stored."""
    slide = open_slide(row.paths(target.column), mpp)
    if not target.rgb:
        return slide
    if slide.channels != 3:
        cause = "is grey" if slide.channels == 1 else f"has {slide.channels} channels"
        raise InputError(f"{slide.name}: {cause}; give the stained slide as RGB, or {_other_kind(target)}.")
    return in_srgb(check_stain(slide))


def _other_kind(target: Target) -> str:
    option = f"--target_kind {target.name + '=' if target.name else ''}"
    return f"train with {option}fluorescence" if target.rgb else f"train with {option}brightfield"


def survey_real(slide: Slide, target: Target) -> Survey:
    """The survey of a real stain. One that plainly is of the other kind is refused."""
    survey = survey_slide(slide, GlassPrior("bright") if target.rgb else None)
    values = survey.mean[:, survey.cells != Cell.UNSCANNED] / survey.full_scale
    if target.rgb and (not values.size or (np.median(values) < 0.3 and np.percentile(values.min(axis=0), 95) < 0.4)):
        raise InputError(
            f"{slide.name}: is dark, unlike a brightfield stain; swap input and target, or {_other_kind(target)}."
        )
    if not target.rgb and survey.kind == "brightfield" and values.size and np.median(values) > 0.45:
        raise InputError(f"{slide.name}: is a brightfield image; swap input and target, or {_other_kind(target)}.")
    return survey


def matched_real(slide: Slide, target: Target) -> Slide:
    """What :func:`open_real` gave, with the channels and type of a fluorescence ``target``."""
    if target.rgb:
        return slide
    names = ("",) if list(target.channel_names) == [target.name] and slide.channels == 1 else target.channel_names
    if slide.channels != target.channels and not (all(names) and all(slide.channel_names)):
        names = ("",) * target.channels
    matched = match_channels(slide, names, f"the {target.column}", way_out="name the channels alike in all files")
    if _written_type(slide) != target.dtype:
        raise InputError(
            f"{slide.name}: holds {slide.dtype} values, but the {target.column} has {target.dtype}; save them alike."
        )
    return matched


def _written_type(slide: Slide) -> str:
    return slide.dtype.name if slide.dtype.name in ("uint8", "uint16") else "float32"


def glances(rows: Sequence[Row]) -> list[Row]:
    """A few rows from all over a manifest."""
    return [rows[n] for n in np.unique(np.linspace(0, len(rows) - 1, _GLANCES).astype(int))] if rows else []


def _readable(rows: Sequence[Row], target: Target) -> Iterator[Slide]:
    for row in rows:
        with (
            suppress(InputError, OSError),
            open_slide(row.paths(target.column)) as slide,
        ):  # Reported later, all at once.
            yield slide


def refuse_other_kind(rows: Sequence[Row], target: Target) -> None:
    """Where a whole column is of the other kind, say so once and at once."""
    errors = []
    for row in (few := glances([row for row in rows if row.get(target.column)])):
        try:
            with open_real(row, target) as slide:
                survey_real(slide, target)
            return
        except (InputError, OSError) as error:
            errors += [f"{row.where}: {error}"] * ("--target_kind" in str(error))
    if errors and len(errors) == len(few):
        raise InputError(errors[0])


def _with_format(rows: Sequence[Row], target: Target, learned: Target | None) -> Target:
    """``target`` with the channels and type that most of its files have."""
    if not (rows := [row for row in rows if row.get(target.column)]):
        raise InputError(f"{target.column}: no row has this stain; fill in the column, or leave it out by --targets.")
    refuse_other_kind(rows, target)
    if target.rgb or not (slides := list(_readable(rows, target))):
        return target
    usual = Counter((slide.channels, _written_type(slide)) for slide in slides).most_common(1)[0][0]
    if usual[0] > _MOST_CHANNELS:
        raise InputError(f"{slides[0].name}: has {usual[0]} channels; give a target of at most {_MOST_CHANNELS}.")
    found = Counter(s.channel_names for s in slides if (s.channels, _written_type(s)) == usual and not s.rgb)
    names = max(found, key=lambda names: (all(names), found[names]), default=("",) * usual[0])
    if learned and all(learned.channel_names) and set(learned.channel_names) <= set(names):
        names = tuple(learned.channel_names)
    return replace(target, channel_names=(target.name,) if names == ("",) else names, dtype=usual[1])


def settle_targets(
    rows: Sequence[Row], kinds: str | None, names: Sequence[str] | None, learned: Sequence[Target] | None
) -> list[Target]:
    """The targets to train, but for their levels. Those that an ``--init`` model ``learned`` give order and kinds."""
    if learned and len(learned) > 1 and not names:
        names = [target.name for target in learned]
    if learned and not kinds:
        kinds = ",".join(f"{t.name}={t.kind}" for t in learned) if len(learned) > 1 else learned[0].kind
    targets = list_targets(rows, kinds or "brightfield", names)
    order = {target.name.casefold(): n for n, target in enumerate(learned or ())}
    targets.sort(key=lambda target: order.get(target.name.casefold(), 0))
    earlier = [*(learned or ()), *[None] * len(targets)]
    targets = [_with_format(rows, *each) for each in zip(targets, earlier, strict=False)]
    layouts = [[f"{t.channels} {t.kind} channels" for t in each] for each in (learned or targets, targets)]
    if layouts[0] != layouts[1]:
        made, given = map(" and ".join, layouts)
        raise InputError(f"--init: that model makes {made}, but the manifest has {given}; train a new one.")
    return in_order(targets)
