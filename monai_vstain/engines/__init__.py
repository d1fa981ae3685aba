"""The trainer, each method's step, and the evaluators."""

from monai_vstain.engines.cohort import CohortStainer
from monai_vstain.engines.evaluation import held_out_fields
from monai_vstain.engines.registain import RegiStainTrainer
from monai_vstain.engines.schedules import AlternatingSchedule, LinearDecay, Updates
from monai_vstain.engines.stain_evaluator import Field, StainEvaluator, list_fields
from monai_vstain.engines.target_alignment import TargetAlignment
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.engines.validation import KeepBest

__all__ = [
    "AlternatingSchedule",
    "BudgetTrainer",
    "CohortStainer",
    "Field",
    "KeepBest",
    "LinearDecay",
    "RegiStainTrainer",
    "StainEvaluator",
    "TargetAlignment",
    "Updates",
    "held_out_fields",
    "list_fields",
]
