"""The trainer, each method's step, and the evaluators."""

from monai_vstain.engines.class_cohort import CohortClassifier
from monai_vstain.engines.class_evaluator import ClassEvaluator, ClassValidator, HeldOutTiles
from monai_vstain.engines.class_set import ClassTrainingSet
from monai_vstain.engines.cohort import CohortRunner
from monai_vstain.engines.distances import TileFeatures
from monai_vstain.engines.evaluation import held_out_fields
from monai_vstain.engines.explaining import ExplainTraining, explain
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.engines.flow_export import FlowExport
from monai_vstain.engines.msr import MsrTrainer
from monai_vstain.engines.msr_cohort import CohortEnlarger
from monai_vstain.engines.msr_evaluator import MsrEvaluator, held_out_scans, scan_fields
from monai_vstain.engines.norm_pooling import PoolNormStatistics
from monai_vstain.engines.nuclei import NucleiTrainer
from monai_vstain.engines.nuclei_cohort import CohortSegmenter
from monai_vstain.engines.nuclei_evaluator import NucleiEvaluator, held_out_labels
from monai_vstain.engines.registain import RegiStainTrainer
from monai_vstain.engines.schedules import AlternatingSchedule, HalvingSchedule, LinearDecay, Updates
from monai_vstain.engines.soap import Soap
from monai_vstain.engines.stain_checks import NucleiCheck, StainQualityCheck
from monai_vstain.engines.stain_cohort import CohortStainer
from monai_vstain.engines.stain_evaluator import StainedField, StainEvaluator
from monai_vstain.engines.stepff import StepFFTrainer
from monai_vstain.engines.target_alignment import TargetAlignment
from monai_vstain.engines.tile_reader import TileCache, TileReader
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.engines.unpaired import (
    CutTrainer,
    CycleTrainer,
    UnpairedTrainer,
    unpaired_trainer,
)
from monai_vstain.engines.unpaired_evaluator import UnpairedEvaluator, held_out_inputs, held_out_stains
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
