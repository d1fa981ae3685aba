"""Pure torch modules."""

from monai_vstain.networks.attention_unet import AttentionUNet
from monai_vstain.networks.colour_map import ColourMap
from monai_vstain.networks.correlation_flow import CorrelationFlowNet
from monai_vstain.networks.discriminators import GlobalDiscriminator, PatchCritic
from monai_vstain.networks.flow_unet import FlowUNet
from monai_vstain.networks.folding import fold_norms
from monai_vstain.networks.nuclei import NucleiEnsemble, PlainUNet
from monai_vstain.networks.pretrained import (
    RESNET18,
    ResNet18Features,
    imagenet_scaled,
    load_pretrained,
    resnet18_trunk,
)
from monai_vstain.networks.storable import STORABLE, storable
from monai_vstain.networks.trans_unet import TransUNet
from monai_vstain.networks.warp import FlowWarp, SmoothFlow, sampled_inside

__all__ = [
    "RESNET18",
    "STORABLE",
    "AttentionUNet",
    "ColourMap",
    "CorrelationFlowNet",
    "FlowUNet",
    "FlowWarp",
    "GlobalDiscriminator",
    "NucleiEnsemble",
    "PatchCritic",
    "PlainUNet",
    "ResNet18Features",
    "SmoothFlow",
    "TransUNet",
    "fold_norms",
    "imagenet_scaled",
    "load_pretrained",
    "resnet18_trunk",
    "sampled_inside",
    "storable",
]
