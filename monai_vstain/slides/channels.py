"""Giving a network the channels that it was trained on, in its order."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cache

from monai_vstain.slides.base import Slide
from monai_vstain.slides.views import ChannelView
from monai_vstain.utils import InputError, count_of

logger = logging.getLogger(__name__)


def match_channels(slide: Slide, names: Sequence[str], expected_by: str, chosen: Sequence[int] | None = None) -> Slide:
    """``slide`` with the channels ``names``: by name where it has them all, otherwise by position.

    Args:
        slide: as stored.
        names: one per wanted channel; empty strings where they had none.
        expected_by: who wants them, for messages.
        chosen: the channels picked in training. They are picked again, unless names settle it or the file has fewer.
    """
    if chosen and not (all(names) and all(slide.channel_names)) and slide.channels > max(chosen):
        slide = ChannelView(slide, chosen)
    wanted, present = ([name.casefold() for name in group] for group in (names, slide.channel_names))
    if all(name and wanted.count(name) == present.count(name) == 1 for name in wanted):
        return slide if wanted == present else ChannelView(slide, names)
    misplaced = any(name and name in present and present[i : i + 1] != [name] for i, name in enumerate(wanted))
    if len(wanted) != len(present) or misplaced:
        raise InputError(
            f"{slide.name}: has {_listed(slide.channel_names)}, but {expected_by} has {_listed(names)}; "
            + ("pick and order them by --channels." if len(present) >= len(wanted) else "give a file with all of them.")
        )
    if all(wanted) and all(present) and wanted != present:
        _warn_once(f"Taking {_listed(slide.channel_names)} in their order for {_listed(names)} of {expected_by}.")
    return slide


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _listed(names: Sequence[str]) -> str:
    return count_of(len(names), "channel") + (f" ({', '.join(names)})" if all(names) else "")
