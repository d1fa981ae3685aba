"""The bundles that come with the package, run with options as literals."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from monai_vstain.bundle.entry import as_literal
from monai_vstain.models import read_facts
from monai_vstain.utils import InputError

_CONFIGS = {"training": "train.yaml", "evaluation": "evaluate.yaml", "inference": "inference.yaml"}


def _bundles() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    root = package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"  # Wheel or checkout.
    return {folder.name: folder for folder in sorted(root.iterdir()) if (folder / "configs").is_dir()}


def bundle_folder(name: str) -> Path:
    """Where the installed bundle of that name lies."""
    if name not in _bundles():
        raise InputError(f"{name}: is not a bundle; choose from {', '.join(_bundles())}.")
    return _bundles()[name]


def run_bundle(name: str, run_id: str, **options: Any) -> None:
    """Run an installed bundle's ``training``, ``evaluation`` or ``inference``. Like a command, it exits on failure."""
    config = bundle_folder(name) / "configs" / _CONFIGS[run_id]
    overrides = {option: as_literal(value) for option, value in options.items()}
    workflow = ConfigWorkflow(str(config), run_id=run_id, workflow_type=run_id, **overrides)
    workflow.initialize()
    workflow.run()
    workflow.finalize()


def run_model(model: Path | str, run_id: str, **options: Any) -> None:
    """Evaluate or infer with a run's folder, through the installed bundle's configs and never the folder's own."""
    folder = Path(model)
    if not folder.is_dir():
        cause = "this bundle ships no weights" if str(model) in _bundles() else "no such folder"
        raise InputError(f"{model}: {cause}; give the folder of a finished 'vstain train'.")
    run_bundle(read_facts(folder).bundle, run_id, bundle_root=folder, **options)
