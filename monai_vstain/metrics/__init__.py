"""Scores of generated images."""

from monai_vstain.metrics.sharpness import SharpnessMetric
from monai_vstain.metrics.stain import score_stain, selection_score

__all__ = ["SharpnessMetric", "score_stain", "selection_score"]
