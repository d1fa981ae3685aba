"""From raw slide pairs to a training set."""

from monai_vstain.pairing.grading import grade_slides
from monai_vstain.pairing.jobs import FieldOptions
from monai_vstain.pairing.run import PairingRun
from monai_vstain.pairing.screening import Limits

__all__ = ["FieldOptions", "Limits", "PairingRun", "grade_slides"]
