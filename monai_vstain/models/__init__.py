"""Trained models: their stored facts, loading and prediction."""

from monai_vstain.models.facts import FACTS_FILE, WEIGHTS_FILE, StainFacts, read_facts, write_facts
from monai_vstain.models.loading import build_network, describe_network, load_model, load_tensors, select_device
from monai_vstain.models.stain_model import StainModel
from monai_vstain.models.stained import StainedSlide

__all__ = [
    "FACTS_FILE",
    "WEIGHTS_FILE",
    "StainFacts",
    "StainModel",
    "StainedSlide",
    "build_network",
    "describe_network",
    "load_model",
    "load_tensors",
    "read_facts",
    "select_device",
    "write_facts",
]
