"""Scores of generated images."""

from monai_vstain.metrics.instances import Overlaps, score_instances
from monai_vstain.metrics.sharpness import SharpnessMetric
from monai_vstain.metrics.stain import compare_stains, detail_correlation, paper_scores, score_stain, selection_score

__all__ = [
    "Overlaps",
    "SharpnessMetric",
    "compare_stains",
    "detail_correlation",
    "paper_scores",
    "score_instances",
    "score_stain",
    "selection_score",
]
