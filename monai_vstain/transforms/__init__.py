"""Transforms on channel-first images."""

from monai_vstain.transforms.brightfield import ToColourRange
from monai_vstain.transforms.degradation import RandScanDegradation
from monai_vstain.transforms.instances import SplitNuclei, instance_maps, renumber
from monai_vstain.transforms.label_free import PrepareLabelFree, with_channels
from monai_vstain.transforms.moments import Moments, pool_moments, tissue_moments
from monai_vstain.transforms.scaling import ScaleChannels, ScaleChannelsd
from monai_vstain.transforms.simulation import SIMULATED_CHANNELS, random_flow, simulate_label_free
from monai_vstain.transforms.stain_jitter import RandStainJitter
from monai_vstain.transforms.stains import check_stain, check_stain_range, unit_range, white_of

__all__ = [
    "SIMULATED_CHANNELS",
    "Moments",
    "PrepareLabelFree",
    "RandScanDegradation",
    "RandStainJitter",
    "ScaleChannels",
    "ScaleChannelsd",
    "SplitNuclei",
    "ToColourRange",
    "check_stain",
    "check_stain_range",
    "instance_maps",
    "pool_moments",
    "random_flow",
    "renumber",
    "simulate_label_free",
    "tissue_moments",
    "unit_range",
    "white_of",
    "with_channels",
]
