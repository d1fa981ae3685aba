"""RegiStain's training step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from monai.inferers import Inferer, SimpleInferer
from torch import nn

from monai_vstain.engines.registain.target_alignment import TargetAlignment
from monai_vstain.engines.registain.turning import Turning
from monai_vstain.engines.schedules import AlternatingSchedule, Updates
from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.losses import with_mask
from monai_vstain.transforms import Target
from monai_vstain.utils import InputError

_OF_STAINS = ("pixel", "structure", "sharpness", "variation", "adversarial", "features")
_TERMS = (*_OF_STAINS, "marker", "grid", "similarity", "smoothness")
_MASKED = ("pixel", "structure", "sharpness", "similarity")


class RegiStainTrainer(BudgetTrainer):
    """Trains a generator against targets that a registration network aligns as both learn.

    Args:
        network: the generator G.
        optimizer: G's.
        losses: by term. G learns from ``pixel``, ``structure`` and ``sharpness`` (prediction, aligned target, mask),
            ``variation`` and ``grid`` (prediction), ``adversarial`` (MONAI's ``PatchAdversarialLoss``) and ``features``
            (D's feature maps of both). R learns from ``similarity`` (warped target, prediction, mask) and
            ``smoothness`` (flow). Fluorescence is there to be measured, so it gets no invented texture: it learns
            only from ``marker`` (prediction, aligned target, mask, spread) and ``grid``.
        weights: by term; a term that is absent or zero is not computed.
        discriminator: D, which returns feature maps and then its score; None for no adversary.
        discriminator_optimizer: D's.
        registration: R with its warp; None trains on the targets as they are.
        registration_optimizer: R's.
        schedule: which networks learn from each batch.
        align_from: the progress from which G's targets are warped. R learns from the start.
        adversary_from: the progress from which D learns and judges, and ``sharpness`` counts.
        inferer: calls G.
        turning: flips and turns the batches where that does no harm.
        targets: what G makes. Of several, each has its own D and R in a :class:`PerTarget`, and counts alike for G.
        shared: the arguments of :class:`BudgetTrainer`, but for its networks and optimisers.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        losses: Mapping[str, Callable[..., torch.Tensor]],
        weights: Mapping[str, float],
        discriminator: nn.Module | None = None,
        discriminator_optimizer: torch.optim.Optimizer | None = None,
        registration: TargetAlignment | None = None,
        registration_optimizer: torch.optim.Optimizer | None = None,
        schedule: Iterable[Updates] | None = None,
        align_from: float = 0.05,
        adversary_from: float = 0.0,
        inferer: Inferer | None = None,
        turning: Turning | None = None,
        targets: Sequence[Target] = (Target(),),
        **shared: Any,
    ) -> None:
        self.weights = {name: weight for name, weight in weights.items() if weight}
        if unknown := [name for name in weights if name not in _TERMS or (weights[name] and name not in losses)]:
            raise InputError(f"weights: there is no loss {unknown[0]!r}; choose from {', '.join(losses)}.")
        self.losses = {name: with_mask(loss) if name in _MASKED else loss for name, loss in losses.items()}
        self.registration, self.inferer = registration, inferer or SimpleInferer()
        self.schedule, self.align_from, self.adversary_from = (
            schedule or AlternatingSchedule(),
            align_from,
            adversary_from,
        )
        self.turning, self.targets = turning, targets
        self._stains = [target for target in targets if target.rgb]
        self._updates: Iterator[Updates] | None = None
        networks, optimizers = {"network": network}, {"network": optimizer}
        critic = discriminator if "adversarial" in self.weights and self._stains else None
        for name, module, learner in (
            ("discriminator", critic, discriminator_optimizer),
            ("registration", registration, registration_optimizer),
        ):
            if module is not None:
                if learner is None:
                    raise ValueError(f"{name} needs a {name}_optimizer.")
                networks[name], optimizers[name] = module, learner
        super().__init__(networks=networks, optimizers=optimizers, **shared)

    def _stateful(self) -> dict[str, Any]:
        return super()._stateful() | ({"turning": self.turning} if self.turning else {})

    def _terms(self, **arguments: tuple[Any, ...]) -> dict[str, torch.Tensor]:
        return {name: self.losses[name](*given) for name, given in arguments.items() if name in self.weights}

    def _image_terms(
        self,
        names: Iterable[str],
        image: torch.Tensor,
        real: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        """These terms, each for the targets of its kind and averaged over all. ``mask`` has a channel for each."""
        terms: dict[str, torch.Tensor] = {}
        for number, target in enumerate(self.targets):
            own = None if mask is None else mask[:, number : number + 1]
            given = image[:, target.span], *(() if real is None else (real[:, target.span], own))
            others = ("marker",) if target.rgb else _OF_STAINS
            arguments = {n: (*given, target.spread) if n == "marker" else given for n in names if n not in others}
            for name, value in self._terms(**arguments).items():
                terms[name] = terms.get(name, 0) + value / len(self.targets)
        return terms

    def _of_stains(self, image: torch.Tensor) -> torch.Tensor:
        """The channels that D sees."""
        if len(self._stains) == len(self.targets):
            return image
        return torch.cat([image[:, target.span] for target in self._stains], dim=1)

    def _learn(self, name: str, terms: Mapping[str, torch.Tensor]) -> torch.Tensor:
        total = torch.stack([self.weights[term] * value for term, value in terms.items()]).sum()
        self.update(name, total)
        return total

    def step(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if self._updates is None:
            self._updates = itertools.islice(self.schedule, self.state.step, None)
        batch = self.turning(batch, self.result, self.state) if self.turning else batch
        due, target = next(self._updates), batch["label"]
        with self.autocast(), torch.set_grad_enabled(due.generator):
            output = self.inferer(
                batch["image"], (self.learners if due.generator else self.networks)["network"]
            ).float()

        if (known := batch.get("known")) is not None:  # A stain that the row lacks agrees with G, and is masked out.
            parts = (known[:, [number] * each.channels] for number, each in enumerate(self.targets))
            target = output.detach().lerp(target, torch.cat(list(parts), dim=1))

        aligned, mask, report = self._register(target, output.detach(), due, known)
        late, pair = self.state.progress >= self.adversary_from, (output, aligned, mask)
        adversarial = late and "discriminator" in self.networks
        if due.generator:
            terms = self._image_terms(("pixel", "structure", "marker"), *pair) | self._image_terms(
                ("variation", "grid"), output
            )
            terms |= self._image_terms(("sharpness",), *pair) if late else {}
            terms |= self._adversarial_terms(output, aligned) if adversarial else {}
            report |= terms | {"generator": self._learn("network", terms)}
        if adversarial and due.discriminator:
            report["discriminator"] = self._teach_discriminator(output.detach(), target, known)
        return report

    def _register(
        self, target: torch.Tensor, output: torch.Tensor, due: Updates, known: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor | None, dict[str, torch.Tensor]]:
        """Teach R if it is due, and give G's target and mask. No gradient reaches G through R."""
        warping = due.generator and self.state.progress >= self.align_from
        present = None if known is None else known.expand(-1, -1, *target.shape[2:])
        if self.registration is None or not (warping or due.registration):
            return target, present, {}
        with self.autocast(), torch.set_grad_enabled(due.registration):
            flow = (self.learners if due.registration else self.networks)["registration"](target, output)
        report = {"flow_px": flow.detach().norm(dim=1).mean(), "mean_flow_px": self.registration.mean_flow.norm()}
        if due.registration:
            moved, inside = self.registration.move(target, flow)
            terms = self._image_terms(("similarity",), moved, output, inside if known is None else inside * known)
            terms |= self._terms(smoothness=(torch.cat(flow.split(2, dim=1)),))
            report |= terms | {"registration": self._learn("registration", terms)}
        if not warping:
            return target, present, report
        aligned, inside = self.registration.align(target, flow, known)
        return aligned, inside if known is None else inside * known, report

    def _adversarial_terms(self, output: torch.Tensor, aligned: torch.Tensor) -> dict[str, torch.Tensor]:
        with self.frozen("discriminator") as critic, self.autocast():
            *features, score = critic(self._of_stains(output))
            real_features = critic(self._of_stains(aligned))[:-1] if "features" in self.weights else []
        return self._terms(adversarial=(score.float(), True, False), features=(features, real_features))

    def _teach_discriminator(
        self, output: torch.Tensor, target: torch.Tensor, known: torch.Tensor | None
    ) -> torch.Tensor:
        """D sees the raw target: the warp's interpolation would teach it that real stain is blurred."""
        with self.autocast():
            fake, real = (
                self.learners["discriminator"](self._of_stains(torch.cat([output, target])))[-1].float().chunk(2)
            )
        if known is not None:
            known = known[:, [number for number, each in enumerate(self.targets) if each.rgb]]
            fake, real = (
                score.detach().lerp(score, known.view(*score.shape[:2], *[1] * (score.ndim - 2)))
                for score in (fake, real)
            )
        loss = self.losses["adversarial"](fake, False, True) + self.losses["adversarial"](real, True, True)
        self.update("discriminator", loss)
        return loss
