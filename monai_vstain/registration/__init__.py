"""Aligning images without a trained network."""

from monai_vstain.registration.blocks import apply_flow, estimate_flow

__all__ = ["apply_flow", "estimate_flow"]
