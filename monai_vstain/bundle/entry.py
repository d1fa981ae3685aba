"""The run ids' entry point: checked options and one-line errors around a config's own components."""

from __future__ import annotations

import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_vstain.bundle.context import running_parser
from monai_vstain.bundle.overrides import (
    naming_the_key,
    original_config,
    read_exponents,
    refuse_plain_handlers,
    refuse_unused,
)
from monai_vstain.utils import InputError, exit_on_failure, join_ranks, reuse_freed_memory
from monai_vstain.utils.options import OPTIONS, check_option, folder, path, text

_REQUIRED = ("manifest", "input")
_JOINED_BY_MONAI = ("output_dir",)  # Its tracking settings add text to this.


def as_literal(value: Any) -> Any:
    """``value`` in a form that MONAI hands on unchanged. It runs, follows or rewrites strings with $, @, % or #."""
    if isinstance(value, str) and re.search("[$@%#]", value):
        return f"$bytes.fromhex('{value.encode().hex()}').decode()"
    return value


def _is_code(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@"))


def _as_typed(name: str) -> str | None:
    """An option's text on MONAI's command line, which reads 2024_01 as 202401 and cuts run#1 to run."""
    if Path(sys.argv[0]).parts[-3:] != ("monai", "bundle", "__main__.py"):
        return None
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = [value for flag, value in pairwise(words) if flag.replace("-", "_") == f"__{name}"]
    return typed[-1] if typed and not typed[-1].startswith(("--", "'", '"', "%")) else None


def _check_options(parser: ConfigParser) -> None:
    config = parser.get()
    config.update({key: read_exponents(value) for key, value in config.items() if isinstance(value, dict)})
    for name in [name for name in OPTIONS if name in config]:
        value = config[name]
        if value is None and name in _REQUIRED:
            raise InputError(f"--{name} is missing; give {OPTIONS[name].help}.")
        if value is not None and not _is_code(value):
            typed = _as_typed(name) if OPTIONS[name].convert in (folder, path, text) else None
            value = check_option(name, value if typed is None else typed)
            parser[name] = as_literal(str(value) if name in _JOINED_BY_MONAI else value)
    if "presets" in config and not _is_code(config["preset"]) and config["preset"] not in config["presets"]:
        raise InputError(f"--preset {config['preset']}: must be {' or '.join(config['presets'])}.")


def run_component(component: str) -> None:
    """Check the options of the config being run, build ``component`` from it, and call its ``run()``.

    A failure that the user can mend exits with one line. That includes one in a constructor, which
    ``$@component.run()`` would bury in MONAI's traceback.
    """
    with exit_on_failure():
        parser = running_parser()
        original = original_config(parser.get())
        refuse_unused(parser.get(), original)
        refuse_plain_handlers(parser.get())
        _check_options(parser)
        reuse_freed_memory()
        join_ranks()
        with naming_the_key(parser, original):
            built = parser.get_parsed_content(component, lazy=False)
        built.run()
