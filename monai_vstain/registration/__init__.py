"""Aligning images without a trained network."""

from monai_vstain.registration.affine import Box
from monai_vstain.registration.blocks import apply_flow, estimate_flow
from monai_vstain.registration.fields import FieldAlignment, align_field
from monai_vstain.registration.landmarks import LANDMARK_COLUMNS, fit_landmarks
from monai_vstain.registration.overlay import draw_overlay
from monai_vstain.registration.scan import Scan
from monai_vstain.registration.transform import Registration, read_transform, write_transform
from monai_vstain.registration.warping import WarpedSlide
from monai_vstain.registration.whole_slide import AlignmentError, register_slides
from monai_vstain.registration.writing import write_moved

__all__ = [
    "LANDMARK_COLUMNS",
    "AlignmentError",
    "Box",
    "FieldAlignment",
    "Registration",
    "Scan",
    "WarpedSlide",
    "align_field",
    "apply_flow",
    "draw_overlay",
    "estimate_flow",
    "fit_landmarks",
    "read_transform",
    "register_slides",
    "write_moved",
    "write_transform",
]
