"""Manifests, splits and training patches."""

from monai_vstain.data.classes import Classes
from monai_vstain.data.cohort import CohortItem, list_inputs
from monai_vstain.data.ecut import HeldOutLists, UnpairedTrainingSet, open_stain
from monai_vstain.data.held_out import HeldOutRows
from monai_vstain.data.label_free_set import LabelFreeSet, scalings_by_slide
from monai_vstain.data.levels import GLASS_GREY, smooth_grey, stain_glass_grey
from monai_vstain.data.loader import StepLoader
from monai_vstain.data.manifest import Row, carried, check_each, read_manifest
from monai_vstain.data.msr import FlatnessCurriculum, ScanPair, ScanPatches, ScanTrainingSet, open_scan_pair
from monai_vstain.data.nuclei import LabelledField, NucleiPatches, NucleiTrainingSet, read_labelled
from monai_vstain.data.pairs import Pair, make_pair, open_target
from monai_vstain.data.patches import PairedPatches, TissuePatches, UnpairedPatches
from monai_vstain.data.registain import PairedTrainingSet
from monai_vstain.data.sections import Section, make_section
from monai_vstain.data.splits import assign_splits, find_column
from monai_vstain.data.stepff import ClassPatches, OutOfFoldRows
from monai_vstain.data.tiles import Case, Tile, lay_tiles

__all__ = [
    "GLASS_GREY",
    "Case",
    "ClassPatches",
    "Classes",
    "CohortItem",
    "FlatnessCurriculum",
    "HeldOutLists",
    "HeldOutRows",
    "LabelFreeSet",
    "LabelledField",
    "NucleiPatches",
    "NucleiTrainingSet",
    "OutOfFoldRows",
    "Pair",
    "PairedPatches",
    "PairedTrainingSet",
    "Row",
    "ScanPair",
    "ScanPatches",
    "ScanTrainingSet",
    "Section",
    "StepLoader",
    "Tile",
    "TissuePatches",
    "UnpairedPatches",
    "UnpairedTrainingSet",
    "assign_splits",
    "carried",
    "check_each",
    "find_column",
    "lay_tiles",
    "list_inputs",
    "make_pair",
    "make_section",
    "open_scan_pair",
    "open_stain",
    "open_target",
    "read_labelled",
    "read_manifest",
    "scalings_by_slide",
    "smooth_grey",
    "stain_glass_grey",
]
