"""Declaring a command without loading it."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from typing import Any

from monai_vstain.utils.options import OPTIONS, flag

OwnOptions = dict[str, tuple[Callable[[Any], Any], str]]
"""By name: what converts the typed word, raising ``ValueError`` with what it expects; and the help."""


class Commands:
    """The subcommands of ``parser``."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(self, name: str, function: str, about: str, *options: str) -> argparse.ArgumentParser:
        """Declare a command, and return its parser for arguments of its own.

        Args:
            name: as typed.
            function: ``module:function`` in this folder. It gets only the arguments that were given, by keyword.
            about: its help.
            options: the shared options that it takes, which arrive checked.
        """
        parser = self._parsers.add_parser(
            name, help=about, description=about, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        parser.set_defaults(function=function, shared=options, parser=parser)
        for option in options:
            bare: dict[str, Any] = {"nargs": "?", "const": "true"} if OPTIONS[option].convert is flag else {}
            parser.add_argument(f"--{option}", help=OPTIONS[option].help, **bare)
        return parser


def between(least: float, most: float) -> Callable[[Any], float]:
    def convert(value: Any) -> float:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not least <= number <= most:
            raise ValueError(f"a number from {least:g} to {most:g}")
        return number

    return convert


def add_own(parser: argparse.ArgumentParser, options: OwnOptions) -> None:
    """Declare options that no bundle shares."""

    def checked(convert: Callable[[Any], Any]) -> Callable[[str], Any]:
        def check(value: str) -> Any:
            try:
                return convert(value)
            except ValueError as expected:
                raise argparse.ArgumentTypeError(f"must be {expected}, not {value!r}") from None

        return check

    for name, (convert, about) in options.items():
        bare: dict[str, Any] = {"nargs": "?", "const": True} if convert is flag else {}
        parser.add_argument(f"--{name}", type=checked(convert), help=about, **bare)
