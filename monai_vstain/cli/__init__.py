"""The ``vstain`` command."""

from monai_vstain.cli.main import main

__all__ = ["main"]
