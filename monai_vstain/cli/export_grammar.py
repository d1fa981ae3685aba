"""The arguments of ``vstain export``. Nothing here loads a heavy library."""

from __future__ import annotations

from monai_vstain.cli.grammar import Commands


def add_export_command(commands: Commands) -> None:
    """Declare it."""
    about = "write a model as ONNX and TorchScript, with a description of its input"
    sub = commands.add("export", "export:export", about, "scale", "output_dir", "overwrite")
    sub.add_argument("model", metavar="MODEL", help="a training run's folder, or a bundle that ships weights")
