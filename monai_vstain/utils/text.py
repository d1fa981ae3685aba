"""Text files as users' programs save them."""

from __future__ import annotations

import unicodedata
from pathlib import Path

from monai_vstain.utils.errors import InputError


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, in UTF-16 with a byte-order mark, or in Windows' Western encoding."""
    from bs4.dammit import UnicodeDammit  # Detectors that go by statistics misread some short files of valid UTF-8.

    decoded = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    text = unicodedata.normalize("NFC", decoded.unicode_markup or "")
    if "\0" in text or decoded.contains_replacement_characters:
        raise InputError(f"{path}: is not text in an encoding that we read; save it as UTF-8, such as 'CSV UTF-8'.")
    return text
