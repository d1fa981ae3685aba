"""The arguments of ``vstain view`` and ``study``. Nothing here loads a heavy library."""

from __future__ import annotations

from monai_vstain.cli.grammar import Commands


def add_viewer_commands(commands: Commands) -> None:
    """Declare the two commands."""
