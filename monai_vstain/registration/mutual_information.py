"""Affine refinement by ITK's Mattes mutual information. ITK loads at the first call, which takes seconds."""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any

import numpy as np

from monai_vstain.registration.affine import translation

_SAMPLES = 20_000


@cache
def load_itk() -> Any:
    """ITK with its registration classes loaded."""
    with warnings.catch_warnings():  # Its SWIG modules warn as they load, and crash if that is made an error.
        warnings.filterwarnings("ignore", "builtin type .* has no __module__ attribute")
        import itk

        itk.ImageRegistrationMethodv4, itk.RegularStepGradientDescentOptimizerv4  # noqa: B018
    return itk


def maximise_mutual_information(
    fixed: np.ndarray, moving: np.ndarray, start: np.ndarray | None = None, first_step_px: float = 0.5, steps: int = 30
) -> tuple[np.ndarray, float] | None:
    """The map from moving to fixed pixels nearest ``start`` that maximises mutual information, and its value.

    Args:
        fixed: (H, W) grey values.
        moving: the same, of any size.
        start: 3 x 3; by default the two lie on each other.
        first_step_px: how far the first step moves the image.
        steps: at most.

    Returns:
        None where ITK gives up, as on a flat image.
    """
    itk = load_itk()
    if not (np.ptp(fixed) and np.ptp(moving)):
        return None
    images = [itk.image_from_array(np.ascontiguousarray(plane, np.float32)) for plane in (fixed, moving)]
    for image in images:
        image.SetOrigin((0.5, 0.5))
    kind, centre = type(images[0]), np.array(fixed.shape[::-1]) / 2
    about_centre = translation(*-centre) @ np.linalg.inv(np.eye(3) if start is None else start) @ translation(*centre)
    transform = itk.AffineTransform[itk.D, 2].New()
    transform.SetCenter(centre.tolist())
    transform.SetMatrix(itk.matrix_from_array(np.ascontiguousarray(about_centre[:2, :2])))
    transform.SetTranslation(about_centre[:2, 2].tolist())

    metric = itk.MattesMutualInformationImageToImageMetricv4[kind, kind].New(NumberOfHistogramBins=32)
    metric.SetUseFixedImageGradientFilter(False)
    metric.SetUseMovingImageGradientFilter(False)
    metric.SetMaximumNumberOfWorkUnits(1)  # Sums in one order give the same result on every machine.
    optimiser = itk.RegularStepGradientDescentOptimizerv4[itk.D].New(
        LearningRate=first_step_px, MinimumStepLength=0.02, NumberOfIterations=steps, GradientMagnitudeTolerance=1e-9
    )
    # In units of pixels moved, so that ITK's equal steps mean the same for the matrix as for the shift.
    scales = itk.OptimizerParameters[itk.D](6)
    for index, value in enumerate([float(centre @ centre) / 2] * 4 + [1.0] * 2):
        scales.SetElement(index, value)
    optimiser.SetScales(scales)
    method = itk.ImageRegistrationMethodv4[kind, kind].New(
        FixedImage=images[0], MovingImage=images[1], Metric=metric, Optimizer=optimiser, InitialTransform=transform
    )
    method.SetNumberOfLevels(1)
    method.SetSmoothingSigmasPerLevel([0])
    method.SetShrinkFactorsPerLevel([1])
    method.SetMetricSamplingStrategy(itk.ImageRegistrationMethodv4Enums.MetricSamplingStrategy_RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, _SAMPLES / fixed.size))
    method.MetricSamplingReinitializeSeed(1)
    shown = itk.Object.GetGlobalWarningDisplay()
    itk.Object.SetGlobalWarningDisplay(False)
    try:
        method.Update()
    except RuntimeError:
        return None
    finally:
        itk.Object.SetGlobalWarningDisplay(shown)
    about_centre[:2, :2], about_centre[:2, 2] = itk.array_from_matrix(transform.GetMatrix()), transform.GetTranslation()
    return np.linalg.inv(translation(*centre) @ about_centre @ translation(*-centre)), -float(optimiser.GetValue())
