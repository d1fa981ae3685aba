"""Saying in one line which override is mistyped or cannot be built. MONAI itself accepts any key."""

from __future__ import annotations

import difflib
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from monai.bundle import ConfigItem, ConfigParser

from monai_vstain.bundle.context import TRACKING_KEYS, own_folder
from monai_vstain.utils import InputError
from monai_vstain.utils.errors import describe
from monai_vstain.utils.options import OPTIONS

_RUN_IDS = {"training": "train", "evaluation": "evaluate", "inference": "inference"}
_READ_BY_MONAI = ("_meta_", "imports", "initialize", "finalize", "run", *_RUN_IDS, *TRACKING_KEYS)


def original_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The running bundle's own config for the job of ``config``, without overrides; empty if it has none."""
    stems = [stem for run_id, stem in _RUN_IDS.items() if run_id in config]
    files = (own_folder() / "configs" / f"{stem}.{suffix}" for stem in stems for suffix in ("yaml", "json"))
    return next((ConfigParser.load_config_file(file) for file in files if file.is_file()), {})


def read_exponents(entry: Any) -> Any:
    """``entry`` with each text such as 1e-3 as a number. MONAI's YAML reader takes only 1.0e-3 for one."""
    if isinstance(entry, dict):
        return {key: read_exponents(value) for key, value in entry.items()}
    if isinstance(entry, list):
        return list(map(read_exponents, entry))
    return float(entry) if isinstance(entry, str) and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", entry) else entry


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and "_target_" not in value


def _added_keys(config: Mapping[str, Any], original: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """Each id that ``original`` lacks, with the keys beside it. Components check their own arguments."""
    for key, value in config.items():
        if key not in original:
            yield f"{above}{key}", original
        elif key != "arguments" and _is_section(value) and _is_section(original[key]):
            yield from _added_keys(value, original[key], f"{above}{key}::")


def refuse_unused(config: Mapping[str, Any], original: Mapping[str, Any]) -> None:
    """A key that nothing refers to is mistyped, whether it comes from the command line or from a file."""
    text = repr([config, original]).replace("#", "::")
    used = set(re.findall(r"[@%](\w+)", text))
    unused = [(key, used & set(config)) for key, value in config.items() if not isinstance(value, dict | list)]
    for name, known in [*_added_keys(config, original or config), *unused]:
        above, _, key = name.rpartition("::")
        named = len(re.findall(rf"\b{re.escape(key)}\b", text)) > 1 if above else key in used
        if not named and name not in _READ_BY_MONAI:
            close = difflib.get_close_matches(key, [str(other) for other in known], n=1)
            choices = sorted(known if above else used & set(OPTIONS))
            hint = f"did you mean --{name.removesuffix(key)}{close[0]}?" if close else f"use {', '.join(choices)}."
            raise InputError(f"--{name}: is not an option here; {hint}")


def refuse_plain_handlers(config: Mapping[str, Any]) -> None:
    """MONAI hands on an entry without ``_target_`` as a dictionary, which would fail far from its cause."""
    for section in ("train", "validate"):
        handlers = config[section].get("handlers", []) if isinstance(config.get(section), dict) else []
        if isinstance(handlers, dict) or (isinstance(handlers, list) and any(map(_is_section, handlers))):
            raise InputError(f"{section}::handlers: must be a list of entries that each have a _target_.")


@contextmanager
def naming_the_key(parser: ConfigParser, original: Mapping[str, Any]) -> Iterator[None]:
    """While components are built. A fault in an entry that nobody overrode keeps its traceback, but for bad values."""
    try:
        yield
    except Exception as error:
        owners = (frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__))
        ids = [names["item"].id for names in owners if isinstance(names.get("item"), ConfigItem)]
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        if not ids or describe(error):
            raise
        overridden = parser.get(ids[-1]) != ConfigParser(dict(original)).get(ids[-1])
        if not overridden and not isinstance(cause, TypeError | ValueError):
            raise
        raise InputError(f"{ids[-1]}: {' '.join(str(cause).split()).rstrip('.')}; check the overrides.") from error
