"""Giving a network the channels that it was trained on, in its order."""

from __future__ import annotations

from collections.abc import Sequence

from monai_vstain.slides.base import Slide
from monai_vstain.slides.views import ChannelView
from monai_vstain.utils import InputError, count_of


def match_channels(
    slide: Slide,
    names: Sequence[str],
    expected_by: str,
    chosen: Sequence[int] | None = None,
    way_out: str = "say which is which by --channels, in that order",
) -> Slide:
    """``slide`` with the channels ``names``: by name where it has them all, or by position where names are missing.

    Channels with other names are refused, unless the user has chosen them.

    Args:
        slide: as stored.
        names: one per wanted channel; empty strings where they had none.
        expected_by: who wants them, for messages.
        chosen: the channels picked in training. They are picked again, unless names settle it or the file has fewer.
        way_out: what the refusal advises.
    """
    told = slide.channels_chosen
    if chosen and not (all(names) and all(slide.channel_names)) and slide.channels > max(chosen):
        slide = ChannelView(slide, chosen)
    wanted, present = ([name.casefold() for name in group] for group in (names, slide.channel_names))
    if all(name and wanted.count(name) == present.count(name) == 1 for name in wanted):
        return slide if wanted == present else ChannelView(slide, names)
    other = any(
        name and (present[index : index + 1] not in ([name], [""]) or (name in present and present[index] != name))
        for index, name in enumerate(wanted)
    )
    if len(wanted) != len(present) or (other and not told):
        raise InputError(
            f"{slide.name}: has {_listed(slide.channel_names)}, but {expected_by} has {_listed(names)}; "
            + (f"{way_out}." if len(present) >= len(wanted) else "give a file with all of them.")
        )
    return slide


def _listed(names: Sequence[str]) -> str:
    return count_of(len(names), "channel") + (
        f" ({', '.join(name or 'unnamed' for name in names)})" if any(names) else ""
    )
