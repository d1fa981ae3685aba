"""Losses on (B, C, H, W) tensors. The least-squares adversarial loss is MONAI's ``PatchAdversarialLoss``."""

from monai_vstain.losses.adversarial import DeviceAdversarialLoss
from monai_vstain.losses.berhu import BerHuLoss
from monai_vstain.losses.feature_matching import FeatureMatchingLoss
from monai_vstain.losses.ncc import LocalNCCLoss
from monai_vstain.losses.nuclei import NucleiLoss
from monai_vstain.losses.patch_nce import PatchNCELoss
from monai_vstain.losses.perceptual import PerceptualFeatureLoss
from monai_vstain.losses.rmse import RootMeanSquareLoss
from monai_vstain.losses.saliency import SaliencyLoss, saliency_mask
from monai_vstain.losses.structure import LocalStructureLoss
from monai_vstain.losses.structure_floor import StructureFloorLoss
from monai_vstain.losses.variation import FlowSmoothnessLoss, TotalVariationLoss

__all__ = [
    "BerHuLoss",
    "DeviceAdversarialLoss",
    "FeatureMatchingLoss",
    "FlowSmoothnessLoss",
    "LocalNCCLoss",
    "LocalStructureLoss",
    "NucleiLoss",
    "PatchNCELoss",
    "PerceptualFeatureLoss",
    "RootMeanSquareLoss",
    "SaliencyLoss",
    "StructureFloorLoss",
    "TotalVariationLoss",
    "saliency_mask",
]
