"""Measurements on stained images."""

from monai_vstain.analysis.agreement import NucleiAgreement
from monai_vstain.analysis.attribution import Attribution, integrated_gradients
from monai_vstain.analysis.classical import ClassicalNuclei
from monai_vstain.analysis.field_grid import fitting_field_size, lay_fields
from monai_vstain.analysis.kept import inversion, score_kept, unpaired_merit
from monai_vstain.analysis.morphometry import MeasureNuclei, Morphometry, Morphometryd
from monai_vstain.analysis.reader_study import fleiss_kappa, kappa_on_scale, question_statistics
from monai_vstain.analysis.stain_qc import (
    StainMeasures,
    StainThresholds,
    fit_thresholds,
    held_out_accuracy,
    measure_stain,
    odd_colours,
    tissue_colour,
)
from monai_vstain.analysis.statistics import (
    cohen_kappa,
    group_interval,
    group_resamples,
    paired_test,
    percentile_interval,
)
from monai_vstain.analysis.trust.calibration import REASONS, TrustCalibration
from monai_vstain.analysis.trust.causes import find_cause
from monai_vstain.analysis.trust.files import TrustFiles
from monai_vstain.analysis.trust.map import TrustMap
from monai_vstain.analysis.unmixing import glass_colour, nuclear_mask, optical_density, tissue_pixels, unmix_he

__all__ = [
    "REASONS",
    "Attribution",
    "ClassicalNuclei",
    "MeasureNuclei",
    "Morphometry",
    "Morphometryd",
    "NucleiAgreement",
    "StainMeasures",
    "StainThresholds",
    "TrustCalibration",
    "TrustFiles",
    "TrustMap",
    "cohen_kappa",
    "find_cause",
    "fit_thresholds",
    "fitting_field_size",
    "fleiss_kappa",
    "glass_colour",
    "group_interval",
    "group_resamples",
    "held_out_accuracy",
    "integrated_gradients",
    "inversion",
    "kappa_on_scale",
    "lay_fields",
    "measure_stain",
    "nuclear_mask",
    "odd_colours",
    "optical_density",
    "paired_test",
    "percentile_interval",
    "question_statistics",
    "score_kept",
    "tissue_colour",
    "tissue_pixels",
    "unmix_he",
    "unpaired_merit",
]
