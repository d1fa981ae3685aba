"""Measurements on stained images."""

from monai_vstain.analysis.agreement import NucleiAgreement
from monai_vstain.analysis.classical import ClassicalNuclei
from monai_vstain.analysis.field_grid import fitting_field_size, lay_fields
from monai_vstain.analysis.morphometry import MeasureNuclei, Morphometry, Morphometryd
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
from monai_vstain.analysis.statistics import group_interval, paired_test
from monai_vstain.analysis.unmixing import glass_colour, nuclear_mask, optical_density, tissue_pixels, unmix_he

__all__ = [
    "ClassicalNuclei",
    "MeasureNuclei",
    "Morphometry",
    "Morphometryd",
    "NucleiAgreement",
    "StainMeasures",
    "StainThresholds",
    "check_stain",
    "fit_thresholds",
    "fitting_field_size",
    "glass_colour",
    "group_interval",
    "held_out_accuracy",
    "lay_fields",
    "measure_stain",
    "nuclear_mask",
    "odd_colours",
    "optical_density",
    "paired_test",
    "tissue_colour",
    "tissue_pixels",
    "unmix_he",
]
