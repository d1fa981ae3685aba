"""Transforms on channel-first images."""

from monai_vstain.transforms.moments import Moments, pool_moments, tissue_moments
from monai_vstain.transforms.scaling import ScaleChannels, ScaleChannelsd, unit_range
from monai_vstain.transforms.simulation import SIMULATED_CHANNELS, random_flow, simulate_label_free

__all__ = [
    "SIMULATED_CHANNELS",
    "Moments",
    "ScaleChannels",
    "ScaleChannelsd",
    "pool_moments",
    "random_flow",
    "simulate_label_free",
    "tissue_moments",
    "unit_range",
]
