"""Writing a trained model as a bundle of its own.

- ``configs/model.json`` and ``models/model.pt`` are the model: all that ``vstain`` and ``load_model`` read.
- ``models/registration.pt`` serves ``--save_flow``, and ``models/discriminator.pt`` serves ``vstain explain``.
- The other ``configs`` are for MONAI's commands, and find their own folder.
- ``docs/README.md`` and ``LICENSE`` are the model's card and terms.
- ``report/`` and ``checkpoints/`` alone hold pixels, or names of patients and files. Both can be deleted.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from monai.bundle import ConfigParser

from monai_vstain.models import FACTS_FILE, WEIGHTS_FILE, Facts, save_tensors, write_facts
from monai_vstain.networks import STORABLE
from monai_vstain.utils import write_atomically, write_json

_CONFIG_LICENSE = "The configs are under the Apache License, Version 2.0: https://www.apache.org/licenses/LICENSE-2.0"
BUNDLE_FILES = (
    *(str(FACTS_FILE), str(WEIGHTS_FILE), "LICENSE", "docs/README.md", "configs/metadata.json", "configs/logging.conf"),
    *("configs/inference.json", "configs/evaluate.json"),
)


def _metadata(template: Path, facts: Facts) -> dict[str, Any]:
    metadata = ConfigParser.load_config_file(template)
    metadata |= {
        "monai_version": monai.__version__,
        "pytorch_version": torch.__version__,
        "numpy_version": np.__version__,
    }
    formats = metadata["network_data_format"]
    for name, channels in facts.channel_definitions().items():
        described = formats["inputs" if name in formats["inputs"] else "outputs"][name]
        described |= {"num_channels": len(channels), "channel_def": {str(n): text for n, text in enumerate(channels)}}
    return metadata


def write_run_folder(folder: Path, template: Path, facts: Facts, weights: Mapping[str, torch.Tensor]) -> None:
    """Write ``BUNDLE_FILES`` but for the card. ``model.json`` comes last, and marks the folder as finished.

    Args:
        folder: the run's.
        template: the bundle that trained it, whose YAML configs become its JSON ones.
        facts: the model's.
        weights: its network's.
    """
    kind = STORABLE[facts.network["name"]]
    module = "monai_vstain.networks" if kind.__module__.startswith("monai_vstain.") else kind.__module__
    network = {"_target_": f"{module}.{kind.__name__}", **facts.network["arguments"]}
    for name in ("inference", "evaluate"):
        if not (template / f"configs/{name}.yaml").is_file():
            continue
        config = ConfigParser.load_config_file(template / f"configs/{name}.yaml")
        # monai.bundle.load would otherwise hand out a network whose norms follow each tile.
        config |= {"network_def": network, "initialize": ["$@network_def.eval()"]}
        write_json(folder / f"configs/{name}.json", config)
    write_json(folder / "configs/metadata.json", _metadata(template / "configs/metadata.json", facts))
    write_atomically(folder / "configs/logging.conf", (template / "configs/logging.conf").read_bytes())
    write_atomically(folder / "LICENSE", f"{facts.license}\n\n{_CONFIG_LICENSE}\n")
    save_tensors(folder / WEIGHTS_FILE, dict(weights))
    write_facts(folder, facts)
