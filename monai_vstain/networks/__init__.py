"""Pure torch modules."""

from monai_vstain.networks.attention_unet import AttentionUNet
from monai_vstain.networks.baseline_enlargers import DBPN, EDSR, ESPCN, MDSR, RDN
from monai_vstain.networks.chained_rrdb import ChainedRRDB, MapDiscriminator
from monai_vstain.networks.colour_map import ColourMap, ToneMap
from monai_vstain.networks.compact_enlarger import CompactEnlarger
from monai_vstain.networks.compact_generator import CompactGenerator
from monai_vstain.networks.correlation_flow import CorrelationFlowNet
from monai_vstain.networks.discriminators import GlobalDiscriminator, PatchCritic
from monai_vstain.networks.enlarger import SCALES, AtScale, Enlarger, halvings, match_colours
from monai_vstain.networks.flow_unet import FlowUNet
from monai_vstain.networks.folding import fold_norms, freeze
from monai_vstain.networks.inception import INCEPTION_V3, InceptionFeatures
from monai_vstain.networks.nuclei import NucleiEnsemble, PlainUNet
from monai_vstain.networks.pooled_norm import PooledInstanceNorm, pooling_statistics
from monai_vstain.networks.pretrained import (
    RESNET18,
    ResNet18Features,
    imagenet_scaled,
    load_pretrained,
    resnet18_trunk,
)
from monai_vstain.networks.resnet_generator import (
    BlurPatchGAN,
    ResNetGenerator,
)
from monai_vstain.networks.stepff import StepFF, StepFFEnsemble, TextureEncoder
from monai_vstain.networks.storable import STORABLE, storable
from monai_vstain.networks.tapped import TappedGenerator
from monai_vstain.networks.tracing import Traceable
from monai_vstain.networks.trans_unet import TransUNet
from monai_vstain.networks.vgg import VGG19Features
from monai_vstain.networks.warp import FlowWarp, SmoothFlow, sampled_inside

__all__ = [
    "DBPN",
    "EDSR",
    "ESPCN",
    "INCEPTION_V3",
    "MDSR",
    "RDN",
    "RESNET18",
    "SCALES",
    "STORABLE",
    "AtScale",
    "AttentionUNet",
    "BlurPatchGAN",
    "ChainedRRDB",
    "ColourMap",
    "CompactEnlarger",
    "CompactGenerator",
    "CorrelationFlowNet",
    "Enlarger",
    "FlowUNet",
    "FlowWarp",
    "GlobalDiscriminator",
    "InceptionFeatures",
    "MapDiscriminator",
    "NucleiEnsemble",
    "PatchCritic",
    "PlainUNet",
    "PooledInstanceNorm",
    "ResNet18Features",
    "ResNetGenerator",
    "SmoothFlow",
    "StepFF",
    "StepFFEnsemble",
    "TappedGenerator",
    "TextureEncoder",
    "ToneMap",
    "Traceable",
    "TransUNet",
    "VGG19Features",
    "fold_norms",
    "freeze",
    "halvings",
    "imagenet_scaled",
    "load_pretrained",
    "match_colours",
    "pooling_statistics",
    "resnet18_trunk",
    "sampled_inside",
    "storable",
]
