"""What a config knows of itself. MONAI tells an expression nothing of its workflow, so we look up the call stack."""

from __future__ import annotations

import inspect
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_vstain.utils import InputError, digest_values
from monai_vstain.utils.options import OPTIONS, check_option

_T = TypeVar("_T")

TRACKING_KEYS = ("tracking_uri", "experiment_name", "run_name", "save_execute_config", "is_not_rank0")
"""What MONAI's ``--tracking`` adds to a config."""


def _caller(kind: type[_T]) -> _T:
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), kind):
            return owner
        frame = frame.f_back
    raise InputError(f"this config is not being run by a {kind.__name__}; use 'monai.bundle run', or set bundle_root.")


def running_parser() -> ConfigParser:
    """The parser that is evaluating the caller."""
    return _caller(ConfigParser)


def own_folder() -> Path:
    """The bundle whose config is being evaluated, whatever the working directory."""
    return _caller(ConfigWorkflow).config_root_path.resolve().parent


def report_sources(model_key: str) -> dict[str, str]:
    """For a report: the model's folder, under that key of the config being evaluated, and its manifest."""
    try:
        parser = running_parser()
    except InputError:
        return {}
    keys = {"Model": model_key, "Manifest": "manifest"}
    return {name: str(Path(parser.get_parsed_content(key)).resolve()) for name, key in keys.items() if parser.get(key)}


def settings_digests(ignore: Collection[str]) -> dict[str, str]:
    """Identifies each top-level entry of the config being evaluated, with its overrides, except those in ``ignore``.

    An option stands as its value, so that it is the same whether its default is stated or left to the config.
    """
    parser = running_parser()

    def identify(key: str, entry: Any) -> str:
        if key not in OPTIONS:
            return digest_values(json.dumps(entry, sort_keys=True, default=str))
        if (value := parser.get_parsed_content(key)) is None:
            return ""
        value = check_option(key, value)
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)

    ignored = (*ignore, "_meta_", "initialize", *TRACKING_KEYS)
    return {key: identify(key, entry) for key, entry in parser.get().items() if key not in ignored}
