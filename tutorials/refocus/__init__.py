"""A sixth method, outside the package: it sharpens H&E scans that are slightly out of focus.

The blur is simulated, so this shows how a method is built, and is no tool for real scans.
"""

from pathlib import Path

import numpy as np
import torch
from monai.metrics import PSNRMetric
from monai.networks.layers import GaussianFilter
from torch import nn

from monai_vstain.bundle import common_facts
from monai_vstain.data import read_manifest
from monai_vstain.data.msr import find_stained_tissue, open_colour_scan
from monai_vstain.data.records import checked_splits, record_of
from monai_vstain.engines import BudgetTrainer, FieldEvaluator
from monai_vstain.models import Facts, TrainedModel
from monai_vstain.models.outputs import image_result
from monai_vstain.models.stained import StainedSlide
from monai_vstain.networks import Traceable, storable
from monai_vstain.reports import FieldPictures, ScoredField, add_templates, mean_scores, to_picture
from monai_vstain.reports.scores import write_report
from monai_vstain.transforms import ScaleChannels, unit_range, white_of
from monai_vstain.utils import digest_values

add_templates(Path(__file__).with_name("templates"))


# What data/ would hold
def defocus(image):
    return GaussianFilter(2, sigma=1.2)(nn.functional.pad(image[None], [6] * 4, "replicate"))[0, :, 6:-6, 6:-6]


class SharpScans(torch.utils.data.Dataset):
    """A manifest's small, sharp images, in memory. As a dataset, it gives endless blurred patches with their truth."""

    def __init__(self, manifest, patch_size, seed):
        rows = read_manifest(manifest, ["image"])
        splits, slides = checked_splits(rows, lambda row: open_colour_scan(row.paths("image")), None, seed)
        images = [torch.from_numpy(unit_range(slide.read())) for slide in slides]
        self.train = [image for image, split in zip(images, splits, strict=True) if split == "train"]
        self.val = [(row, image) for row, image, split in zip(rows, images, splits, strict=True) if split == "val"]
        self.patch_size, self.seed = patch_size, seed
        self.record, self.notes, self.mpp = record_of(rows, splits), ["The blur is simulated."], None
        self.digest = digest_values(self.record)

    def __getitem__(self, index):
        random = np.random.default_rng([self.seed, index])  # So that a run resumes exactly.
        image = self.train[random.integers(len(self.train))]
        top, left = random.integers(np.subtract(image.shape[1:], self.patch_size))
        sharp = image[:, top : top + self.patch_size, left : left + self.patch_size]
        return {"image": defocus(sharp), "label": sharp}


# What networks/ and models/ would hold
@storable
class Sharpener(Traceable):
    stride, reach = 1, 3

    def __init__(self, width=16):
        super().__init__()
        first = nn.Conv2d(3, width, 5, padding=2, padding_mode="replicate")
        self.layers = nn.Sequential(first, nn.GELU(), nn.Conv2d(width, 3, 3, padding=1, padding_mode="replicate"))
        for weights in self.layers[-1].parameters():
            nn.init.zeros_(weights)

    def forward(self, image):
        return image + self.layers(4 * (image - 0.7)) / 4


class RefocusFacts(Facts, bundle="refocus"):
    """Give it fields for whatever else ``model.json`` must hold."""


def refocus_facts(network, data):
    return RefocusFacts(**common_facts("refocus", "compact", network, data, None))


class RefocusModel(TrainedModel, bundle="refocus"):
    def predict_slide(self, slide, output, mpp=None, channels=None, overwrite=False, progress=False):
        with open_colour_scan(slide, mpp, channels) as scan:
            about = self.provenance("Synthetic sharpening") | {"fingerprint": digest_values(scan.digest(), self.id)}
            with image_result(Path(output), scan, scan.shape, about["fingerprint"], overwrite) as result:
                if not result.finished:
                    to_unit, tissue = ScaleChannels([0] * 3, [white_of(scan.dtype)] * 3), find_stained_tissue(scan)
                    sharp = StainedSlide(scan, tissue, to_unit, self.frozen, [243] * 3, self.inferer)
                    sharp.save(Path(output), "jpeg", about, progress)
        return output


# What engines/refocus/ would hold
class RefocusTrainer(BudgetTrainer):
    def step(self, batch):
        loss = nn.functional.l1_loss(self.learners["network"](batch["image"]), batch["label"])
        self.update("network", loss)
        return {"loss": loss}


class RefocusEvaluator(FieldEvaluator):
    def score(self, position):
        row, sharp = self.fields[position]
        blurred, psnr = defocus(sharp), PSNRMetric(max_val=1.0)
        with torch.no_grad():
            made = self.model.network.cpu()(blurred[None])[0].clamp(0, 1)
        scores = {name: psnr(x[None], sharp[None]).item() for name, x in (("psnr", made), ("baseline_psnr", blurred))}
        box = {"x": 0, "y": 0, "width": sharp.shape[2], "height": sharp.shape[1]}
        pictures = FieldPictures.of(*(to_picture(image.numpy()) for image in (blurred, made, sharp)))
        return ScoredField(position, row, box, scores, scores["psnr"], pictures)

    def summarise(self):
        return mean_scores(self.scored) | {"score": mean_scores(self.scored)["psnr"]}

    def write_report(self, folder, about, **options):
        page = {"template": "refocus.html", "baseline": "blurred scan", "plots": [], "ranked_by": "psnr"}
        return write_report(folder, self.scored, about, ["psnr"], page, ["psnr"], **options)
