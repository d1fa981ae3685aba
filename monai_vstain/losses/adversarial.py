"""An adversarial loss that does not stop a GPU."""

from __future__ import annotations

import torch
from monai.losses import PatchAdversarialLoss


class DeviceAdversarialLoss(PatchAdversarialLoss):
    """MONAI's ``PatchAdversarialLoss``, with its labels made on the device. Copying them there waits for its queue.

    Example:
        >>> loss = DeviceAdversarialLoss(no_activation_leastsq=True)
        >>> loss(torch.zeros(1, 1, 4, 4), target_is_real=True, for_discriminator=True)
        tensor(1.)
    """

    def get_target_tensor(self, input: torch.Tensor, target_is_real: bool) -> torch.Tensor:
        return input.new_full((), self.real_label if target_is_real else self.fake_label).expand_as(input)

    def get_zero_tensor(self, input: torch.Tensor) -> torch.Tensor:
        return input.new_zeros(()).expand_as(input)
