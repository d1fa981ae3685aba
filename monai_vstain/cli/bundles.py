"""The commands that run or copy a bundle."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_vstain.bundle import bundle_folder, run_bundle, run_model
from monai_vstain.utils import InputError, all_or_nothing, write_atomically


def train(bundle: str, **options: Any) -> None:
    run_bundle(bundle, "training", **options)


def evaluate(model: str, **options: Any) -> None:
    run_model(model, "evaluation", **options)


def infer(model: str, **options: Any) -> None:
    run_model(model, "inference", **options)


def copy_out(name: str, output_dir: Path = Path(), overwrite: bool = False) -> None:
    """Copy an installed bundle to ``output_dir/name``."""
    source, target = bundle_folder(name), output_dir / name
    if target.exists() and not overwrite:
        raise InputError(f"{target}: exists; pass --overwrite, or use another --output_dir.")
    with all_or_nothing():
        for path in sorted(source.rglob("*")):
            if path.is_file():
                write_atomically(target / path.relative_to(source), path.read_bytes())
    print(f"Wrote {target}")
