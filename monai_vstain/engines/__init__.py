"""The trainer, each method's step, and the evaluators."""

from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.engines.ecut.distances import TileFeatures
from monai_vstain.engines.ecut.evaluator import UnpairedEvaluator, held_out_inputs, held_out_stains
from monai_vstain.engines.ecut.explaining import ExplainTraining, explain
from monai_vstain.engines.ecut.norm_pooling import PoolNormStatistics
from monai_vstain.engines.ecut.step import (
    CutTrainer,
    CycleTrainer,
    UnpairedTrainer,
    unpaired_trainer,
)
from monai_vstain.engines.evaluation import held_out_fields
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.engines.msr.cohort import CohortEnlarger
from monai_vstain.engines.msr.evaluator import MsrEvaluator, held_out_scans, scan_fields
from monai_vstain.engines.msr.step import MsrTrainer
from monai_vstain.engines.nuclei.cohort import CohortSegmenter
from monai_vstain.engines.nuclei.evaluator import NucleiEvaluator, held_out_labels
from monai_vstain.engines.nuclei.step import NucleiTrainer
from monai_vstain.engines.registain.checks import NucleiCheck, StainQualityCheck
from monai_vstain.engines.registain.cohort import CohortStainer
from monai_vstain.engines.registain.evaluator import StainedField, StainEvaluator
from monai_vstain.engines.registain.flow_export import FlowExport
from monai_vstain.engines.registain.step import RegiStainTrainer
from monai_vstain.engines.registain.target_alignment import TargetAlignment
from monai_vstain.engines.schedules import AlternatingSchedule, HalvingSchedule, LinearDecay, Updates
from monai_vstain.engines.soap import Soap
from monai_vstain.engines.stepff.cohort import CohortClassifier
from monai_vstain.engines.stepff.evaluator import ClassEvaluator, ClassValidator, HeldOutTiles
from monai_vstain.engines.stepff.step import StepFFTrainer
from monai_vstain.engines.stepff.tile_reader import TileCache, TileReader
from monai_vstain.engines.stepff.training_set import ClassTrainingSet
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.engines.validation import KeepBest

__all__ = [
    "AlternatingSchedule",
    "BudgetTrainer",
    "ClassEvaluator",
    "ClassTrainingSet",
    "ClassValidator",
    "CohortClassifier",
    "CohortEnlarger",
    "CohortRunner",
    "CohortSegmenter",
    "CohortStainer",
    "CutTrainer",
    "CycleTrainer",
    "ExplainTraining",
    "Field",
    "FieldEvaluator",
    "FlowExport",
    "HalvingSchedule",
    "HeldOutTiles",
    "KeepBest",
    "LinearDecay",
    "MsrEvaluator",
    "MsrTrainer",
    "NucleiCheck",
    "NucleiEvaluator",
    "NucleiTrainer",
    "PoolNormStatistics",
    "RegiStainTrainer",
    "Soap",
    "StainEvaluator",
    "StainQualityCheck",
    "StainedField",
    "StepFFTrainer",
    "TargetAlignment",
    "TileCache",
    "TileFeatures",
    "TileReader",
    "UnpairedEvaluator",
    "UnpairedTrainer",
    "Updates",
    "explain",
    "held_out_fields",
    "held_out_inputs",
    "held_out_labels",
    "held_out_scans",
    "held_out_stains",
    "list_fields",
    "scan_fields",
    "unpaired_trainer",
]
