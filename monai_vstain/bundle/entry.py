"""The run ids' entry point: checked options and one-line errors around a config's own components."""

from __future__ import annotations

import difflib
import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_vstain.bundle.context import running_parser
from monai_vstain.utils import InputError, exit_on_failure, join_ranks, reuse_freed_memory
from monai_vstain.utils.options import OPTIONS, check_option, folder, path, text

_READ_BY_MONAI = (
    "imports",
    "initialize",
    "finalize",
    "run",
    "training",
    "evaluation",
    "inference",
    "save_execute_config",
)
_REQUIRED = ("manifest", "input")


def as_literal(value: Any) -> Any:
    """``value`` in a form that MONAI hands on unchanged. It runs, follows or rewrites strings with $, @, % or #."""
    if isinstance(value, str) and re.search("[$@%#]", value):
        return f"$bytes.fromhex('{value.encode().hex()}').decode()"
    return value


def _is_code(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@"))


def _refuse_unused(config: dict[str, Any]) -> None:
    """MONAI accepts any override. One that nothing refers to is a mistyped option."""
    used = set(re.findall(r"@(\w+)", repr(config)))
    for key, value in config.items():
        is_structure = isinstance(value, dict) or (isinstance(value, list) and all(map(_is_code, value)))
        if key not in used and key not in _READ_BY_MONAI and not is_structure:
            close = difflib.get_close_matches(key, used & set(config), n=1)
            hint = f"did you mean --{close[0]}?" if close else f"use {', '.join(sorted(used & set(OPTIONS)))}."
            raise InputError(f"--{key}: is not an option here; {hint}")


def _as_typed(name: str) -> str | None:
    """An option's text on MONAI's command line, which reads 2024_01 as 202401 and cuts run#1 to run."""
    if Path(sys.argv[0]).parts[-3:] != ("monai", "bundle", "__main__.py"):
        return None
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = [value for flag, value in pairwise(words) if flag.replace("-", "_") == f"__{name}"]
    return typed[-1] if typed and not typed[-1].startswith(("--", "'", '"', "%")) else None


def _check_options(parser: ConfigParser) -> None:
    config = parser.get()
    _refuse_unused(config)
    for name in [name for name in OPTIONS if name in config]:
        value = config[name]
        if value is None and name in _REQUIRED:
            raise InputError(f"--{name} is missing; give {OPTIONS[name].help}.")
        if value is not None and not _is_code(value):
            typed = _as_typed(name) if OPTIONS[name].convert in (folder, path, text) else None
            parser[name] = as_literal(check_option(name, value if typed is None else typed))
    if "presets" in config and not _is_code(config["preset"]) and config["preset"] not in config["presets"]:
        raise InputError(f"--preset {config['preset']}: must be {' or '.join(config['presets'])}.")


def run_component(component: str) -> None:
    """Check the options of the config being run, build ``component`` from it, and call its ``run()``.

    A failure that the user can mend exits with one line. That includes one in a constructor, which
    ``$@component.run()`` would bury in MONAI's traceback.
    """
    with exit_on_failure():
        parser = running_parser()
        _check_options(parser)
        reuse_freed_memory()
        join_ranks()
        try:
            built = parser.get_parsed_content(component, lazy=False)
        except RuntimeError as error:
            if isinstance(error.__cause__, TypeError | ValueError) and not isinstance(error.__cause__, InputError):
                cause = " ".join(str(error.__cause__).split())
                raise InputError(f"{str(error).split(' with keywords')[0]}: {cause}; check the overrides.") from error
            raise
        built.run()
