"""Declaring a command without loading it."""

from __future__ import annotations

import argparse
from typing import Any

from monai_vstain.utils.options import OPTIONS, flag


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
