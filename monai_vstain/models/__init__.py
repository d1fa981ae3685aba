"""Trained models: their stored facts, loading and prediction."""

from monai_vstain.models.base import TrainedModel
from monai_vstain.models.ecut import EcutFacts, EcutModel
from monai_vstain.models.enlarged import EnlargedSlide
from monai_vstain.models.facts import (
    FACTS_FILE,
    REGISTRATION_FILE,
    WEIGHTS_FILE,
    Facts,
    NucleiFacts,
    StainFacts,
    locate_model,
    read_facts,
    write_facts,
)
from monai_vstain.models.loading import (
    build_network,
    describe_network,
    load_counter,
    load_discriminator,
    load_model,
    load_registration,
    load_stainer,
    make_model,
    select_device,
)
from monai_vstain.models.msr import MsrFacts, MsrModel
from monai_vstain.models.nuclei import NucleiModel
from monai_vstain.models.nuclei_features import NucleiFeatures
from monai_vstain.models.registain import Scan, StainModel
from monai_vstain.models.stained import StainedSlide
from monai_vstain.models.stepff import StepffFacts, StepffModel
from monai_vstain.models.tensors import load_tensors, save_tensors
from monai_vstain.models.tile_chain import ChainSettings, TileChain

__all__ = [
    "FACTS_FILE",
    "REGISTRATION_FILE",
    "WEIGHTS_FILE",
    "ChainSettings",
    "EcutFacts",
    "EcutModel",
    "EnlargedSlide",
    "Facts",
    "MsrFacts",
    "MsrModel",
    "NucleiFacts",
    "NucleiFeatures",
    "NucleiModel",
    "Scan",
    "StainFacts",
    "StainModel",
    "StainedSlide",
    "StepffFacts",
    "StepffModel",
    "TileChain",
    "TrainedModel",
    "build_network",
    "describe_network",
    "load_counter",
    "load_discriminator",
    "load_model",
    "load_registration",
    "load_stainer",
    "load_tensors",
    "locate_model",
    "make_model",
    "read_facts",
    "save_tensors",
    "select_device",
    "write_facts",
]
