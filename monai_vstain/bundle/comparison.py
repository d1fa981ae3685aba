"""Evaluating several models on one manifest."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from monai_vstain.bundle.installed import run_model
from monai_vstain.models import StainFacts, locate_model, read_facts
from monai_vstain.reports import write_comparison
from monai_vstain.transforms.targets import Target, choose_targets
from monai_vstain.utils import InputError
from monai_vstain.utils.options import RECOLOURING

logger = logging.getLogger(__name__)


def _target_of(folder: Path, names: Sequence[str] | None) -> Target:
    targets = cast(StainFacts, read_facts(folder)).list_targets()
    if len(chosen := choose_targets(targets, names, str(folder)) if names else targets) > 1:
        raise InputError(f"{folder}: makes several stains; compare one at a time, by --targets {chosen[0].name}.")
    return chosen[0]


def compare_models(models: Sequence[Path | str], output_dir: Path = Path("evaluation"), **options: Any) -> None:
    """Evaluate each model into a folder of its own, then set each beside the first, with paired tests.

    Beside a ``registain`` model, ``ecut`` models are scored on the pairs too, and so are they beside
    ``beer_lambert``, which alone gets the options that choose its channels and dyes.
    """
    folders = [locate_model(model).resolve() for model in models]
    bundles = [read_facts(folder).bundle for folder in folders]
    beside_pairs = len(set(bundles)) > 1 and set(bundles) <= {"registain", "ecut", "beer_lambert"}
    if len(set(bundles)) > 1 and not beside_pairs:
        raise InputError(f"{', '.join(map(str, models))}: are of different bundles; compare models that do one job.")
    if set(bundles) <= {"registain", "ecut", "beer_lambert"}:
        made = [_target_of(folder, options.get("targets")) for folder in folders]
        if len({(target.kind, *target.labels) for target in made}) > 1:
            raise InputError(f"{', '.join(map(str, models))}: make different channels; compare models that do one job.")
    names = [folder.name for folder in folders]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}_{folder.parent.name}_{folder.name}" for number, folder in enumerate(folders, 1)]
    if taken := [name for name, folder in zip(names, folders, strict=True) if (output_dir / name).resolve() == folder]:
        raise InputError(f"{output_dir / taken[0]}: is the model itself; use another --output_dir.")
    for name, folder, bundle in zip(names, folders, bundles, strict=True):
        if beside_pairs:
            options = {key: value for key, value in options.items() if key != "paired"}
            options |= {"paired": True} if bundle == "ecut" else {}
        others = RECOLOURING if beside_pairs and bundle != "beer_lambert" else ()
        own = {key: value for key, value in options.items() if key not in others}
        run_model(folder, "evaluation", output_dir=output_dir / name, **own)
    for line in write_comparison(output_dir, names, options.get("overwrite", False)):
        logger.info("%s", line)
