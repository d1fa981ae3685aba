"""Measurements on stained images."""

from monai_vstain.analysis.field_grid import fitting_field_size, lay_fields
from monai_vstain.analysis.stain_qc import (
    StainMeasures,
    StainThresholds,
    check_stain,
    fit_thresholds,
    held_out_accuracy,
    measure_stain,
    odd_colours,
    tissue_colour,
)
from monai_vstain.analysis.unmixing import glass_colour, nuclear_mask, optical_density, tissue_pixels, unmix_he

__all__ = [
    "StainMeasures",
    "StainThresholds",
    "check_stain",
    "fit_thresholds",
    "fitting_field_size",
    "glass_colour",
    "held_out_accuracy",
    "lay_fields",
    "measure_stain",
    "nuclear_mask",
    "odd_colours",
    "optical_density",
    "tissue_colour",
    "tissue_pixels",
    "unmix_he",
]
