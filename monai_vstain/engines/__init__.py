"""The trainer, each method's step, and the evaluators."""

from monai_vstain.engines.cohort import CohortRunner, CohortSegmenter, CohortStainer
from monai_vstain.engines.evaluation import held_out_fields
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.flow_export import FlowExport
from monai_vstain.engines.nuclei import NucleiTrainer
from monai_vstain.engines.nuclei_evaluator import NucleiEvaluator, held_out_labels
from monai_vstain.engines.registain import RegiStainTrainer
from monai_vstain.engines.schedules import AlternatingSchedule, LinearDecay, Updates
from monai_vstain.engines.stain_checks import NucleiCheck, StainQualityCheck
from monai_vstain.engines.stain_evaluator import Field, StainedField, StainEvaluator, list_fields
from monai_vstain.engines.target_alignment import TargetAlignment
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.engines.validation import KeepBest

__all__ = [
    "AlternatingSchedule",
    "BudgetTrainer",
    "CohortRunner",
    "CohortSegmenter",
    "CohortStainer",
    "Field",
    "FieldEvaluator",
    "FlowExport",
    "KeepBest",
    "LinearDecay",
    "NucleiCheck",
    "NucleiEvaluator",
    "NucleiTrainer",
    "RegiStainTrainer",
    "StainEvaluator",
    "StainQualityCheck",
    "StainedField",
    "TargetAlignment",
    "Updates",
    "held_out_fields",
    "held_out_labels",
    "list_fields",
]
