"""A trained tissue classifier."""

from __future__ import annotations

from dataclasses import dataclass

from monai_vstain.models.base import TrainedModel
from monai_vstain.models.facts import Facts


@dataclass(kw_only=True)
class StepffFacts(Facts, bundle="stepff"):
    """Its facts."""


class StepffModel(TrainedModel, bundle="stepff"):
    """A trained tissue classifier."""
