"""Scores of generated images."""

from monai_vstain.metrics.classification import ClassScores, fit_temperature
from monai_vstain.metrics.distribution import (
    FrechetDistanceMetric,
    KernelDistanceMetric,
    PatchDistanceMetric,
    sample_patches,
)
from monai_vstain.metrics.instances import Overlaps, score_instances
from monai_vstain.metrics.sharpness import SharpnessMetric
from monai_vstain.metrics.stain import (
    compare_stains,
    detail_correlation,
    paper_scores,
    pixel_scores,
    score_stain,
    selection_score,
)

__all__ = [
    "ClassScores",
    "FrechetDistanceMetric",
    "KernelDistanceMetric",
    "Overlaps",
    "PatchDistanceMetric",
    "SharpnessMetric",
    "compare_stains",
    "detail_correlation",
    "fit_temperature",
    "paper_scores",
    "pixel_scores",
    "sample_patches",
    "score_instances",
    "score_stain",
    "selection_score",
]
