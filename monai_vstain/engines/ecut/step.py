"""The training steps of E-CUT, CUT, E-CycleGAN and CycleGAN."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from monai_vstain.engines.trainer import BudgetTrainer
from monai_vstain.transforms import with_channels
from monai_vstain.utils import InputError

_KEEPING = ("saliency", "glass", "structure")
_Terms = dict[str, torch.Tensor]
_Translated = tuple[_Terms, dict[str, tuple[Any, Any]]]


class UnpairedTrainer(BudgetTrainer):
    """What both families share: a step of the discriminators, then one of all other networks.

    Args:
        networks: ``network`` (the generator), ``discriminator``, and what the subclass names.
        make_optimizer: from parameters and ``lr`` to an optimiser; each network gets its own.
        learning_rate: of the generators and heads.
        discriminator_rate: of the discriminators.
        prepare: from a batch of scaled inputs to the generator's, in [0, 1].
        losses: ``adversarial`` (MONAI's ``PatchAdversarialLoss``), and ``saliency``, ``glass`` and ``structure``,
            which take the stain and then the label-free image.
        weights: by term; a term that is absent or zero is not computed.
        optimizer: the generator's, in place of one from ``make_optimizer``.
        drift: a random transform of each scaled input. The generator sees its result, and is held to the original.
            The term ``steadiness`` is then the mean difference between the stains of the two.
        shared: the other arguments of :class:`BudgetTrainer`.
    """

    terms: tuple[str, ...] = ("adversarial", "steadiness", *_KEEPING)

    def __init__(
        self,
        networks: Mapping[str, nn.Module],
        make_optimizer: Callable[..., torch.optim.Optimizer],
        learning_rate: float,
        discriminator_rate: float,
        prepare: Callable[[torch.Tensor], torch.Tensor],
        losses: Mapping[str, Callable[..., torch.Tensor]],
        weights: Mapping[str, float],
        optimizer: torch.optim.Optimizer | None = None,
        drift: Any = None,
        **shared: Any,
    ) -> None:
        if unknown := [name for name in weights if name not in self.terms]:
            raise InputError(f"weights: this method has no loss {unknown[0]!r}; choose from {', '.join(self.terms)}.")
        self.prepare, self.losses = prepare, losses
        self.drift = drift
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self._critics = [name for name in networks if name.endswith("discriminator")]
        optimizers = {
            name: make_optimizer(
                network.to(shared["device"]).parameters(),
                lr=discriminator_rate if name in self._critics else learning_rate,
            )
            for name, network in networks.items()
        }
        optimizers["network"] = optimizer or optimizers["network"]
        super().__init__(networks=networks, optimizers=optimizers, **shared)

    def translate(self, seen: torch.Tensor, source: torch.Tensor, stain: torch.Tensor) -> _Translated:
        """This method's own terms, and each discriminator's generated and real images. ``seen`` is a drifted source."""
        raise NotImplementedError

    def _kept(self, stain: torch.Tensor, source: torch.Tensor) -> _Terms:
        return {name: self.losses[name](stain, source) for name in _KEEPING if name in self.weights}

    def step(self, batch: dict[str, torch.Tensor]) -> _Terms:
        adversarial = self.losses["adversarial"]
        seen = source = self.prepare(batch["image"]).contiguous(memory_format=torch.channels_last)
        if self.drift is not None:
            self.drift.set_random_state(self.state.step)
            drifted = torch.stack([self.drift(image) for image in batch["image"]])
            seen = self.prepare(drifted).contiguous(memory_format=torch.channels_last)
        with self.autocast():
            terms, pairs = self.translate(seen, source.clamp_min(0), batch["label"])
            if self.drift is not None and "steadiness" in self.weights:
                with torch.no_grad():
                    steady = self.inferer(source, self.networks["network"])
                terms["steadiness"] = F.l1_loss(pairs["discriminator"][0].float(), steady.float())
            scores = [
                self.learners[name](torch.cat([made.detach(), real]))[-1].float().chunk(2)
                for name, (made, real) in pairs.items()
            ]
        critique = torch.stack([adversarial(a, False, True) + adversarial(b, True, True) for a, b in scores]).sum() / 2
        self.update(self._critics, critique)

        verdicts = []
        for name, (made, _) in pairs.items():
            with self.frozen(name) as critic, self.autocast():
                verdicts.append(critic(made)[-1].float())
        terms["adversarial"] = torch.stack([adversarial(score, True, False) for score in verdicts]).sum()
        total = torch.stack([weight * terms[name] for name, weight in self.weights.items() if name in terms]).sum()
        self.update([name for name in self.networks if name not in self._critics], total)
        return terms | {"generator": total, "discriminator": critique}


class CutTrainer(UnpairedTrainer):
    """CUT, or E-CUT with ``saliency``. ``networks["heads"]`` is a ``PatchNCELoss`` over the generator's taps.

    ``nce`` compares the input with its stain, and ``nce_identity`` a real stain with what the generator makes of it.
    The latter takes a quarter of the batch, or one image, since it only steadies training.
    """

    terms = (*UnpairedTrainer.terms, "nce", "nce_identity")

    def translate(self, seen: torch.Tensor, source: torch.Tensor, stain: torch.Tensor) -> _Translated:
        width, count = source.shape[1], len(source)
        unchanged = stain[: max(count // 4, 1) if "nce_identity" in self.weights else 0]
        images = torch.cat([seen, with_channels(unchanged, width)])
        made, taps = self.inferer(images, self.learners["network"], with_taps=True)
        generator: Any = self.networks["network"]
        contrast = self.learners["heads"](generator.encode(with_channels(made, width)), taps)
        terms = {name: part.mean() for name, part in zip(("nce", "nce_identity"), contrast.split(count), strict=False)}
        return terms | self._kept(made[:count], source), {"discriminator": (made[:count], stain)}


class CycleTrainer(UnpairedTrainer):
    """CycleGAN, or E-CycleGAN with ``saliency``. It also takes the networks ``reverse`` and ``reverse_discriminator``.

    Each term is the sum over both directions.
    """

    terms = (*UnpairedTrainer.terms, "cycle", "identity")

    def translate(self, seen: torch.Tensor, source: torch.Tensor, stain: torch.Tensor) -> _Translated:
        width, forth, back = source.shape[1], self.networks["network"], self.networks["reverse"]
        stained, unstained = self.inferer(seen, self.learners["network"]), self.learners["reverse"](stain)
        terms = {"cycle": F.l1_loss(back(stained), source) + F.l1_loss(forth(unstained), stain)}
        if "identity" in self.weights:
            terms["identity"] = F.l1_loss(forth(with_channels(stain, width)), stain)
            if width == 3:
                terms["identity"] = terms["identity"] + F.l1_loss(back(source), source)
        terms = {name: 2 * loss for name, loss in terms.items()}  # The published weights are for images in [-1, 1].
        ours, theirs = self._kept(stained, source), self._kept(stain, unstained)
        pairs = {"discriminator": (stained, stain), "reverse_discriminator": (unstained, source)}
        return terms | {name: ours[name] + theirs[name] for name in ours}, pairs


def unpaired_trainer(cyclic: bool, **arguments: Any) -> UnpairedTrainer:
    """A :class:`CycleTrainer` or a :class:`CutTrainer`, for a config in which an option chooses."""
    return (CycleTrainer if cyclic else CutTrainer)(**arguments)
