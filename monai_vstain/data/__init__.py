"""Manifests, splits and training patches."""

from monai_vstain.data.cohort import CohortItem, list_inputs
from monai_vstain.data.held_out import HeldOutRows
from monai_vstain.data.labelled import LabelledField, read_labelled
from monai_vstain.data.manifest import Row, check_each, read_manifest
from monai_vstain.data.nuclei_patches import NucleiPatches
from monai_vstain.data.nuclei_set import NucleiTrainingSet
from monai_vstain.data.pairs import Pair, make_pair, open_target
from monai_vstain.data.patches import PairedPatches, StepLoader
from monai_vstain.data.splits import assign_splits, find_column
from monai_vstain.data.training_set import PairedTrainingSet, scalings_by_slide

__all__ = [
    "CohortItem",
    "HeldOutRows",
    "LabelledField",
    "NucleiPatches",
    "NucleiTrainingSet",
    "Pair",
    "PairedPatches",
    "PairedTrainingSet",
    "Row",
    "StepLoader",
    "assign_splits",
    "check_each",
    "find_column",
    "list_inputs",
    "make_pair",
    "open_target",
    "read_labelled",
    "read_manifest",
    "scalings_by_slide",
]
