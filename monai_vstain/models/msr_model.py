"""A trained super-resolution model."""

from __future__ import annotations

from dataclasses import dataclass

from monai_vstain.models.base import TrainedModel
from monai_vstain.models.facts import Facts


@dataclass(kw_only=True)
class MsrFacts(Facts, bundle="msr"):
    """Its facts."""


class MsrModel(TrainedModel, bundle="msr"):
    """A trained super-resolution model."""
