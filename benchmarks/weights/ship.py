"""Make shipped models of what was trained. The watershed's settings are chosen here, on the validation rows.

python benchmarks/weights/ship.py DATA runs/cmu_small_region.svs runs/weights nuclei msr msr_free
"""

import itertools
import tempfile
from pathlib import Path

import cv2
import fire
import numpy as np
import pandas as pd
import torch
from atlas import read_image, read_labels
from sources import SHARES, labelled_rows

from monai_vstain import __version__
from monai_vstain.data import read_manifest
from monai_vstain.data.records import record_of
from monai_vstain.metrics import score_instances
from monai_vstain.models import (
    WEIGHTS_FILE,
    MsrFacts,
    NucleiFacts,
    describe_network,
    read_facts,
    save_tensors,
    write_facts,
)
from monai_vstain.models.facts import shipped_models
from monai_vstain.networks import CompactEnlarger, NucleiEnsemble
from monai_vstain.transforms import SplitNuclei

CREDITS = {
    "monuseg": "MoNuSeg (Kumar et al., IEEE TMI 2017 and 2019; CC BY-NC-SA 4.0)",
    "tnbc": "TNBC (Naylor et al., IEEE TMI 2019; CC BY 4.0)",
    "nuinsseg_binary": "NuInsSeg (Mahbod et al., Scientific Data 2024; CC BY 4.0)",
    "skin": "OpenSlide's test slide CMU-1 (CC0)",
}
RESTRICTED = "CC BY-NC-SA 4.0: attribution, no commercial use, and the same terms for anything built on them"
FREE = "CC BY 4.0: any use, with attribution"
CHOICES = {"threshold": (0.4, 0.45, 0.5), "seed_level": (0.15, 0.25, 0.35), "min_area_px": (60, 90)}


def record(rows):
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder) / "rows.csv", index=False)
        return record_of(read_manifest(Path(folder) / "rows.csv", ["image"]), list(rows["split"]))


@torch.inference_mode()
def chosen_split(network, rows):
    """The ``CHOICES`` with the highest sum of AJI and panoptic quality. Each data set counts alike."""
    candidates, merits = [dict(zip(CHOICES, c, strict=True)) for c in itertools.product(*CHOICES.values())], []
    for row in rows.query("split == 'val' and source != 'nuinsseg_binary'").itertuples():
        image, labels = read_image(row)[None], read_labels(row)
        image = torch.nn.functional.interpolate(image, scale_factor=0.5, mode="bilinear", antialias=True)
        maps = np.stack([cv2.resize(plane, None, fx=2, fy=2) for plane in network(image * 2 - 1)[0].numpy()])
        scores = [score_instances(SplitNuclei(**split)(maps), labels) for split in candidates]
        merits.append([row.source, *(score["aji"] + score["pq"] for score in scores)])
    return candidates[pd.DataFrame(merits).groupby(0).mean().mean().argmax()] | {"spacing_px": 4}


def main(data, slide, trained, *names):
    skin = {"id": "skin", "image": Path(slide).resolve(), "group": "CMU-1", "split": "train", "source": "skin"}
    every_row = pd.concat([labelled_rows(data).query("split != 'test'"), pd.DataFrame([skin])])
    for name in names:
        bundle, terms = name.removesuffix("_free"), RESTRICTED if "monuseg" in SHARES[name] else FREE
        rows, stored = every_row[every_row["source"].isin(SHARES[name])], torch.load(Path(trained) / f"{name}.pt")
        sources = ", ".join(credit for source, credit in CREDITS.items() if source in SHARES[name])
        common = {
            "bundle": bundle,
            "preset": "compact",
            "trained_on": record(rows[["id", "image", "group", "split"]]),
            "license": f"The weights were trained on {sources}. They are under {terms}.",
        }
        training = {"notes": [], "initial_model": None, "software": f"monai-vstain {__version__}"}
        if bundle == "nuclei":
            network = NucleiEnsemble("grouped", (24, 48, 96, 128)).eval()
            network.members[0].load_state_dict(stored["state"])
            kind, own = NucleiFacts, {"mpp": 0.5, "oversample": 2, "split": chosen_split(network, rows)}
        else:
            network = CompactEnlarger(48, 6, 32)
            network.load_state_dict(stored["state"])
            kind, own = MsrFacts, {"mpp": 2.0, "scales": [2, 4, 8], "degradation": "realistic", "losses": ["pixel"]}
        folder = shipped_models()[name]
        save_tensors(
            folder / WEIGHTS_FILE, {k: v.half() if v.ndim == 4 else v for k, v in network.state_dict().items()}
        )
        training |= dict.fromkeys(("steps", "chosen_step"), stored["steps"])
        common["input_fit"] = read_facts(folder).input_fit  # It depends on the sources, and not on the weights.
        write_facts(folder, kind(**common, **own, network=describe_network(network), training=training).anonymous())
        print(name, own)


if __name__ == "__main__":
    fire.Fire(main)
