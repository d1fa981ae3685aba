"""SOAP: Adam in the eigenbasis of each layer's gradients (Vyas et al., 2024)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch


def _rotated(values: torch.Tensor, bases: list[torch.Tensor], back: bool = False) -> torch.Tensor:
    """Each product turns the first axis and puts it last, so after all of them the axes are in order again."""
    shape = values.shape
    for basis in bases:
        values = values.reshape(len(basis), -1).T @ (basis.T if back else basis)
    return values.view(shape)


class Soap(torch.optim.Optimizer):
    """An optimiser that gets much further than Adam in a few thousand steps of a small regression network.

    A weight is taken as a matrix of outputs by all else. Vectors, and matrices with a side above ``max_side``, get
    plain AdamW.

    Args:
        params: what to optimise.
        lr: the learning rate.
        betas: the decay of the gradient's mean, and of its square and covariances.
        weight_decay: decoupled, as in AdamW.
        refresh: steps between updates of the eigenbases; the first so many steps update them more often.
        max_side: bounds the cost, which grows with its cube.
        eps: added to the root of the mean square.
        factored: give a convolution's inputs and its taps a basis each, which costs a fraction of one for both.

    Example:
        >>> weight = torch.ones(2, 2, requires_grad=True)
        >>> optimizer = Soap([weight])
        >>> for _ in range(3):
        ...     weight.sum().backward()
        ...     optimizer.step()
        >>> bool(weight.sum() < 4)
        True
    """

    def __init__(
        self,
        params: Iterable[torch.Tensor],
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        refresh: int = 32,
        max_side: int = 1024,
        eps: float = 1e-10,
        factored: bool = False,
    ) -> None:
        if lr <= 0 or refresh < 1 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"need lr > 0, refresh >= 1 and betas in [0, 1), got {lr}, {refresh} and {betas}.")
        settings = {"betas": tuple(betas), "weight_decay": weight_decay, "refresh": refresh, "max_side": max_side}
        super().__init__(params, {"lr": lr, "eps": eps, **settings})
        self.factored = factored

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    axes = 2 if self.factored and weight.shape[2:].numel() > 1 else 1
                    change = self._direction(weight.grad.reshape(*weight.shape[:axes], -1), self.state[weight], group)
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change.view_as(weight), alpha=group["lr"])
        return loss

    def _direction(self, gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]) -> torch.Tensor:
        if not state:
            sides = gradient.shape if 1 < min(gradient.shape) <= max(gradient.shape) <= group["max_side"] else ()
            state |= {"step": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
            state["covariances"] = [gradient.new_zeros(side, side) for side in sides]
            state["bases"] = [torch.eye(side).to(gradient) for side in sides]
        step = state["step"] = state["step"] + 1
        first, second = group["betas"]
        gradient = gradient.contiguous()
        turned = _rotated(gradient, state["bases"])
        state["mean"].lerp_(turned, 1 - first)
        state["square"].lerp_(turned.square(), 1 - second)
        spread = (state["square"] / (1 - second**step)).sqrt_().add_(group["eps"])
        direction = _rotated(state["mean"] / (1 - first**step) / spread, state["bases"], back=True)
        for axis, covariance in enumerate(state["covariances"]):
            part = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(part, part.T, beta=second, alpha=1 - second)
        if state["bases"] and (step % group["refresh"] == 0 or (step < group["refresh"] and step.bit_count() == 1)):
            self._refresh(state)
        return direction

    @staticmethod
    def _refresh(state: dict[str, Any]) -> None:
        """One power iteration on each basis. The moments follow into the new ones."""
        turns = []
        for index, (covariance, basis) in enumerate(zip(state["covariances"], state["bases"], strict=True)):
            scaled = covariance / covariance.trace().clamp_min(1e-30)
            image = scaled @ basis + 1e-7 * basis  # The second term keeps directions that no gradient has shown.
            order = (basis * image).sum(0).argsort(descending=True, stable=True)
            state["bases"][index] = torch.linalg.qr(image[:, order]).Q.contiguous()
            turns.append(basis.T @ state["bases"][index])
        state["mean"] = _rotated(state["mean"], turns)
        state["square"] = _rotated(state["square"], [turn.square() for turn in turns])
