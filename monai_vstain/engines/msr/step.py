"""The training step of multi-scale super-resolution."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.networks import SCALES


class MsrTrainer(BudgetTrainer):
    """Trains an enlarger on all three scales at once. A patch counts at the scales that its scan shows.

    Args:
        network: an ``Enlarger``.
        optimizer: its optimiser.
        pixel_loss: of (prediction, target).
        pixel_weights: of that loss at x2, x4 and x8.
        perceptual_loss: of (prediction, target); None for none.
        perceptual_weights: of that loss at the three scales.
        discriminator: judges x8, and returns a list that ends with its logits; None for no adversary.
        discriminator_optimizer: keeps its rate, whatever the schedule.
        adversarial_loss: MONAI's ``PatchAdversarialLoss``, with ``reduction="none"``.
        adversarial_weight: of that loss.
        warm_up: the progress up to which the pixel loss alone counts.
        shared: the arguments of :class:`BudgetTrainer`, but for its networks and optimisers.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        pixel_loss: Callable[..., torch.Tensor],
        pixel_weights: Sequence[float] = (1.0, 1.0, 1.0),
        perceptual_loss: nn.Module | None = None,
        perceptual_weights: Sequence[float] = (1.0, 1.0, 1.0),
        discriminator: nn.Module | None = None,
        discriminator_optimizer: torch.optim.Optimizer | None = None,
        adversarial_loss: Any = None,
        adversarial_weight: float = 0.0,
        warm_up: float = 0.0,
        **shared: Any,
    ) -> None:
        if not len(pixel_weights) == len(perceptual_weights) == len(SCALES):
            raise ValueError(
                f"need a weight for each of the scales {SCALES}, got {pixel_weights}, {perceptual_weights}."
            )
        networks, optimizers = {"network": network}, {"network": optimizer}
        if discriminator is not None:
            if discriminator_optimizer is None or adversarial_loss is None:
                raise ValueError("a discriminator needs a discriminator_optimizer and an adversarial_loss.")
            networks["discriminator"], optimizers["discriminator"] = discriminator, discriminator_optimizer
        self.pixel_loss, self.pixel_weights, self.perceptual_weights = pixel_loss, pixel_weights, perceptual_weights
        self.adversarial_loss, self.adversarial_weight = adversarial_loss, adversarial_weight
        self.warm_up = warm_up
        super().__init__(networks=networks, optimizers=optimizers, unscheduled=["discriminator"], **shared)
        self.perceptual_loss = None if perceptual_loss is None else perceptual_loss.to(self.device)

    def step(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        with self.autocast():
            outputs = [output.float() for output in self.inferer(batch["image"], self.learners["network"])]
        known = batch["known"].unbind(1)
        # Where the truth is unknown the output stands in for it, which costs nothing and keeps the ranks in step.
        targets = [
            batch[f"x{scale}"].where(shown[:, None, None, None], output.detach())
            for scale, output, shown in zip(SCALES, outputs, known, strict=True)
        ]

        def over_scales(loss: Callable[..., torch.Tensor], weights: Sequence[float]) -> torch.Tensor:
            return torch.stack([w * loss(a, b) for w, a, b in zip(weights, outputs, targets, strict=True) if w]).sum()

        terms, report = {"pixel": over_scales(self.pixel_loss, self.pixel_weights)}, {}
        if self.state.progress >= self.warm_up:
            if self.perceptual_loss is not None and any(self.perceptual_weights):
                with self.autocast():
                    terms["perceptual"] = over_scales(self.perceptual_loss, self.perceptual_weights)
            if "discriminator" in self.networks:
                report["discriminator"] = self._teach({True: targets[-1], False: outputs[-1].detach()}, known[-1])
                with self.frozen("discriminator") as critic:
                    verdict = self._adversarial_loss(critic, outputs[-1], known[-1], True, False)
                terms["adversarial"] = self.adversarial_weight * verdict
        total = torch.stack(list(terms.values())).sum()
        self.update("network", total)
        return report | terms | {"generator": total}

    def _adversarial_loss(
        self, critic: nn.Module, images: torch.Tensor, known: torch.Tensor, *roles: bool
    ) -> torch.Tensor:
        with self.autocast():
            logits = critic(images)[-1]
        (losses,) = self.adversarial_loss(logits.float(), *roles)
        return (losses.flatten(1).mean(1) * known).mean()

    def _teach(self, images: Mapping[bool, torch.Tensor], known: torch.Tensor) -> torch.Tensor:
        """A step on real images and one on generated ones, as the paper's discriminator takes them."""
        total = torch.zeros((), device=self.device)
        for real, batch in images.items():
            loss = self._adversarial_loss(self.learners["discriminator"], batch, known, real, True)
            self.update("discriminator", loss)
            total += loss.detach()
        return total
