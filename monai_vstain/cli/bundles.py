"""The commands that run or copy a bundle."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_vstain import bundle as bundles
from monai_vstain.utils import Result, write_atomically


def train(bundle: str, **options: Any) -> None:
    bundles.run_bundle(bundle, "training", **options)


def evaluate(models: Sequence[str], **options: Any) -> None:
    if len(models) == 1:
        bundles.run_model(models[0], "evaluation", **options)
    else:
        bundles.compare_models(models, **options)


def infer(model: str, **options: Any) -> None:
    bundles.run_model(model, "inference", **options)


def copy_out(name: str, output_dir: Path = Path(), overwrite: bool = False) -> None:
    """Copy an installed bundle to ``output_dir/name``. That of ``msr_free`` is ``msr`` with the free weights."""
    source, target = bundles.bundle_folder("msr" if name == "msr_free" else name), output_dir / name
    with Result([target], None, overwrite):
        for path in sorted(path.relative_to(source) for path in source.rglob("*") if path.is_file()):
            own = source / "free" / path if name == "msr_free" else source / path
            write_atomically(target / path, (own if own.exists() else source / path).read_bytes())
    print(f"Wrote {target}")
