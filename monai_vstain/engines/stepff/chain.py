"""Settling how a new classifier reads its images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_vstain.data import Row, check_each
from monai_vstain.models import ChainSettings, EcutModel, NucleiModel, StainModel, TileChain, load_counter, load_stainer
from monai_vstain.models.base import Channels
from monai_vstain.slides import ChannelView, Slide, at_pixel_size, open_slide, require_flat_field
from monai_vstain.transforms import StainSample, check_stain, maps_to_median, sample_stain
from monai_vstain.utils import InputError

_FIELD_PX, _MIN_FIELD_PX, _MAX_FIELD_PX = 512, 32, 4096
_SAMPLED_IMAGES, _SAMPLED_PIXELS = 256, 20_000


def _counter(choice: str, mpp: float | None, flips: bool, device: torch.device | str | None) -> NucleiModel | None:
    model: Any = None if choice == "none" else load_counter(choice, [mpp], device)
    if model and not flips:
        model.network.flips = model.network.arguments["flips"] = model.facts.network["arguments"]["flips"] = False
    return model


def _polarity(nuclei: str | None, stainer: StainModel | None) -> str:
    if not isinstance(stainer, EcutModel):
        return nuclei or "bright"
    known = "bright" if stainer.facts.preparation["invert"] else "dark"
    if nuclei not in (None, known):
        raise InputError(f"--nuclei {nuclei}: the stainer learned from {known} nuclei; leave --nuclei out.")
    return known


def _stain_source(rows: Sequence[Row]) -> str:
    """What the ``image`` column holds: ``virtual`` if its files say that they were generated."""

    def generated(row: Row) -> bool:
        with open_slide(row.paths("image")) as slide:
            return slide.synthetic

    return "virtual" if all(check_each(rows, generated)) else "real"


def _normalisation(rows: Sequence[Row], method: str, channels: Channels) -> dict[str, Any] | None:
    def sample(row: Row) -> StainSample:
        with check_stain(open_slide(row.paths("image"), channels=channels)) as slide:
            return sample_stain(slide, most=_SAMPLED_PIXELS)

    if method == "none" or not (stained := [row for row in rows if row.get("image")]):
        return None
    stained = stained[:: 1 + len(stained) // _SAMPLED_IMAGES]
    _, reference = maps_to_median(check_each(stained, sample), [row.where for row in stained], method)
    return {"method": method, "reference": asdict(reference)}


def _label_free_format(slides: Sequence[Slide], nuclei_channel: str | None) -> dict[str, Any]:
    """The channels and type that most of the scans have."""
    common = Counter((slide.channels, slide.dtype) for slide in slides).most_common(1)[0][0]
    typical = next(slide for slide in slides if (slide.channels, slide.dtype) == common)
    shown = None if typical.rgb else 0
    try:
        shown = shown if nuclei_channel is None else ChannelView(typical, [nuclei_channel]).indices[0]
    except InputError as error:
        raise InputError(str(error).replace("--channels", "--nuclei_channel")) from None
    if flat_field := any(slide.flat_fielded for slide in slides):
        check_each(slides, lambda slide: require_flat_field(slide, "other rows have"))
    return {
        "channel_names": list(typical.channel_names),
        "chosen_channels": list(typical.indices) if isinstance(typical, ChannelView) else None,
        "dtype": typical.dtype.name,
        "flat_field": flat_field,
        "nuclei_channel": shown,
    }


def new_chain(
    rows: Sequence[Row],
    stainer: Path | str | None = None,
    counter: Path | str = "auto",
    counter_flips: bool = True,
    field_size: int | None = None,
    side: int | None = None,
    mpp: float | None = None,
    channels: Channels = None,
    scaling: str | None = None,
    nuclei: str | None = None,
    nuclei_channel: str | None = None,
    device: torch.device | str | None = None,
    normalise: str = "none",
) -> TileChain:
    """The chain for a model that learns from ``rows``. It works at its stainer's pixel size, else at their median.

    Args:
        rows: with ``input``, ``image`` or both.
        stainer: a trained model that makes virtual H&E from ``input``.
        counter: a nuclei model's folder or name; ``classical``; ``none`` for no features; or ``auto``, which takes the
            shipped network where the pixel size is known and suits it, and otherwise the classical counter.
        counter_flips: let a nuclei network average over flips, which takes four times as long.
        field_size: a tile's side; by default 512 px, or the images' median shorter side if that is less.
        side: tiles are reduced to this many pixels for the classifier.
        mpp: the images' pixel size in µm, for rows without one in an ``mpp`` column.
        channels: picks and orders the label-free channels.
        scaling: ``fixed`` or ``slide``; by default as the stainer's.
        nuclei: ``bright`` or ``dark``, as they look without a stain; by default as an ecut stainer's, or bright.
        nuclei_channel: the channel that shows them; by default the first, or an RGB file's largest component.
        device: where the two models run.
        normalise: ``reinhard`` or ``macenko`` gives each ``image`` the median colours of these rows', from now on.
    """
    main, stain = rows[0].image_column, load_stainer(stainer, device) if stainer else None
    if stain:
        stain.require_one_stain(f"--stainer {stainer}")
    if stain and main != "input":
        raise InputError(f"{rows[0].table}: has no label-free images to stain; add an input column, or drop --stainer.")

    def header(row: Row) -> Slide:
        with (stain.open if stain else open_slide)(row.paths(main), row.mpp_or(mpp), channels) as slide:
            return slide

    slides = check_each(rows, header)
    sizes = [slide.mean_mpp for slide in slides if slide.mean_mpp]
    model_mpp = (stain and stain.facts.mpp) or (float(np.median(sizes)) if sizes else None)
    shorter = np.median(check_each(slides, lambda slide: min(at_pixel_size(slide, model_mpp).shape)))
    field_size = field_size or max(min(_FIELD_PX, int(shorter)), _MIN_FIELD_PX)
    if not _MIN_FIELD_PX <= field_size <= _MAX_FIELD_PX:
        raise InputError(f"--field_size {field_size}: must be from {_MIN_FIELD_PX} to {_MAX_FIELD_PX}.")

    sources = ["label_free"] * (main == "input")
    if stain or any(row.get("image") for row in rows):
        sources.append("virtual" if stain else _stain_source(rows))
    finder = _counter(str(counter), model_mpp, counter_flips, device)
    settings = ChainSettings(
        sources=sources,
        field_size=field_size,
        side=min(side or field_size, field_size),
        counter="network" if finder else "none" if str(counter) == "none" else "classical",
        scaling=scaling or (stain.facts.scaling if stain else "fixed"),
        nuclei=_polarity(nuclei, stain),
        normalisation=_normalisation(rows, normalise, channels if main == "image" else None),
        **(_label_free_format(slides, nuclei_channel) if main == "input" else {}),
    )
    return TileChain(settings, model_mpp, stain, finder)
