"""Self-contained HTML and Markdown pages in which users' text stays text."""

from __future__ import annotations

import base64
import datetime
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PackageLoader, StrictUndefined, select_autoescape
from PIL import Image

from monai_vstain.utils import count_of, write_atomically


def _embed(pixels: np.ndarray) -> str:
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, "JPEG", quality=93, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(data.getvalue()).decode()


def number(value: float | None, digits: int = 3) -> str:
    return "n/a" if value is None or not math.isfinite(value) else f"{value:.{digits}f}"


def p_value(p: float | None) -> str:
    return "< 0.001" if p is not None and p < 0.001 else number(p)


def _plain(text: str) -> str:
    """For Markdown: one line, with every character that could start markup escaped."""
    return re.sub(r"[][\\`*_<>&|#!~]", r"\\\g<0>", " ".join(text.split()))


_LOADER = ChoiceLoader([PackageLoader(__package__)])
_ENVIRONMENT = Environment(
    loader=_LOADER,
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {"counted": count_of, "embed": _embed, "number": number, "p_value": p_value, "plain": _plain}


def add_templates(folder: Path | str) -> None:
    """Also look in ``folder`` for templates: those of a method outside this package, such as its ``NAME_card.md``."""
    _LOADER.loaders = [*_LOADER.loaders, FileSystemLoader(folder)]


def write_page(path: Path, template: str, **content: Any) -> None:
    """Fill a template of this package and write it.

    An HTML page opens with its ``conclusion``, and then names its ``sources``: paths, by what each is.
    """
    write_atomically(path, _ENVIRONMENT.get_template(template).render(today=datetime.date.today(), **content))
