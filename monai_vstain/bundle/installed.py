"""The bundles that come with the package, run with options as literals."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from monai_vstain.bundle.entry import as_literal
from monai_vstain.models import locate_model, read_facts
from monai_vstain.utils import InputError, installed_bundles

_CONFIGS = {"training": "train.yaml", "evaluation": "evaluate.yaml", "inference": "inference.yaml"}


def bundle_folder(name: str) -> Path:
    """Where the installed bundle of that name lies."""
    if name not in installed_bundles():
        raise InputError(f"{name}: is not a bundle; choose from {', '.join(installed_bundles())}.")
    return installed_bundles()[name]


def run_bundle(name: str, run_id: str, **options: Any) -> None:
    """Run an installed bundle's ``training``, ``evaluation`` or ``inference``. Like a command, it exits on failure."""
    config = bundle_folder(name) / "configs" / _CONFIGS[run_id]
    overrides = {option: as_literal(value) for option, value in options.items()}
    logging.getLogger(ConfigWorkflow.__module__).setLevel(logging.WARNING)  # It announces its logging.conf.
    try:
        workflow = ConfigWorkflow(str(config), run_id=run_id, workflow_type=run_id, **overrides)
    except KeyError as error:  # MONAI looks up the parents of a nested key.
        absent = error.args[0].removeprefix("query key: ")
        key = next((key for key in options if absent in re.split("::|#", key)), absent)
        raise SystemExit(f"--{key}: is not an option here, for {config.name} has no {absent}.") from None
    workflow.initialize()
    workflow.run()
    workflow.finalize()


def run_model(model: Path | str, run_id: str, **options: Any) -> None:
    """Evaluate or infer with a run's folder, through the installed bundle's configs and never the folder's own."""
    folder = locate_model(model)
    run_bundle(read_facts(folder).bundle, run_id, bundle_root=folder, **options)
