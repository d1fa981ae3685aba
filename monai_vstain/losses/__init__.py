"""Losses on (B, C, H, W) tensors. The least-squares adversarial loss is MONAI's ``PatchAdversarialLoss``."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
