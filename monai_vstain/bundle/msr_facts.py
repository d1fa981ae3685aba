"""The facts of a super-resolution model that is about to be trained."""

from __future__ import annotations

from torch import nn

from monai_vstain.bundle.new_facts import _common
from monai_vstain.data.scan_set import ScanTrainingSet
from monai_vstain.models import MsrFacts, MsrModel


def msr_facts(
    preset: str,
    network: nn.Module,
    data: ScanTrainingSet,
    degradation: str = "bicubic",
    perceptual: str = "none",
    adversary: bool = False,
    initial: MsrModel | None = None,
    license: str | None = None,
) -> MsrFacts:
    """Of an enlarger that learns from ``data`` with those options. ``license`` holds the data's terms."""
    common = _common("msr", preset, network, data, initial, license)
    return MsrFacts(
        **common,
        scales=data.scales,
        degradation="real" if all(scan.real for scan in data.train) else degradation,
        losses=["pixel", *[perceptual] * (perceptual != "none"), *["adversarial"] * adversary],
    )
