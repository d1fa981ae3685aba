"""The training loop that every method shares."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import Trainer
from monai.handlers import EarlyStopHandler, LrScheduleHandler
from monai.inferers import Inferer, SimpleInferer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from monai_vstain.data import StepLoader
from monai_vstain.networks import ForeignNetwork
from monai_vstain.utils import InputError, gather, rank_and_world
from monai_vstain.utils.memory import is_out_of_memory

logger = logging.getLogger(__name__)

_MAX_SKIPPED_IN_A_ROW, _LOOK_EVERY = 50, 20


class StepLosses(list):
    """``state.output``. A list of one dictionary, as MONAI's handlers expect, that gives a loss by its name too."""

    def __getitem__(self, key: Any) -> Any:
        return self[0][key] if isinstance(key, str) else super().__getitem__(key)


class BudgetTrainer(Trainer):
    """Trains for a budget of steps or minutes. A method subclasses it and implements :meth:`step`.

    Schedules follow ``state.progress``: the larger of step / ``max_steps`` and elapsed / ``max_minutes``. An epoch
    is one of ``max_epochs`` equal parts of that, so epoch-level handlers such as validation always run at the end.
    Steps run channels-last, and on a GPU in bfloat16. When its memory runs out, the batch is halved. In a process
    group, every network is wrapped in ``DistributedDataParallel``.

    Args:
        device: where to train.
        data_loader: the batches.
        networks: by name; ``network`` is the one being made.
        optimizers: by the same names.
        max_steps: the budget in batches.
        max_minutes: the budget in training time, over all resumed parts.
        max_epochs: the number of parts.
        lr_schedule: from progress to a factor on the learning rates.
        unscheduled: the optimisers that keep their rate all the same.
        average: the decay of an exponential average of ``network``'s weights; 0 for none.
        amp: use bfloat16 on a GPU that has it.
        handlers: attached in order. The scheduler of an ``LrScheduleHandler`` replaces ``lr_schedule`` for its
            optimiser, and an ``EarlyStopHandler`` stops this trainer. Both resume where they were.
        inferer: what :meth:`step` calls ``network`` through.

    Attributes:
        result: the network to validate and keep: the average, or ``network`` itself.

    Example:
        >>> class Regression(BudgetTrainer):
        ...     def step(self, batch):
        ...         loss = self.learners["network"](batch["image"]).square().mean()
        ...         self.update("network", loss)
        ...         return {"loss": loss}
        >>> network, loader = nn.Linear(2, 1), StepLoader([{"image": torch.ones(2)}] * 99, batch_size=2)
        >>> optimizer = torch.optim.SGD(network.parameters())
        >>> trainer = Regression("cpu", loader, {"network": network}, {"network": optimizer}, max_steps=3)
        >>> trainer.run()
        >>> trainer.state.step
        3
    """

    inferer: Inferer = SimpleInferer()

    def __init__(
        self,
        device: torch.device | str,
        data_loader: StepLoader,
        networks: Mapping[str, nn.Module],
        optimizers: Mapping[str, torch.optim.Optimizer],
        max_steps: int | None = None,
        max_minutes: float | None = None,
        max_epochs: int = 10,
        lr_schedule: Callable[[float], float] | None = None,
        unscheduled: Collection[str] = (),
        average: float = 0.0,
        amp: bool = True,
        handlers: Sequence[Any] = (),
        inferer: Inferer | None = None,
    ) -> None:
        if not (max_steps or max_minutes) or min(max_steps or 1, max_minutes or 1, max_epochs) <= 0:
            raise InputError("training needs a positive max_steps or max_minutes, and a positive max_epochs.")
        super().__init__(device, max_epochs, data_loader, epoch_length=max_steps or sys.maxsize, decollate=False)
        self.loader, self.max_steps, self.max_minutes = data_loader, max_steps, max_minutes
        self.lr_schedule, self.average, self.optimizers = lr_schedule, average, dict(optimizers)
        self.device, self.inferer = torch.device(device), inferer or self.inferer
        self.half = amp and self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        layout: dict[str, Any] = {"memory_format": torch.channels_last}
        self.networks = {name: network.to(self.device, **layout) for name, network in networks.items()}
        self.result = deepcopy(self.networks["network"]).eval() if average else self.networks["network"]
        self.learners: dict[str, nn.Module] = dict(self.networks)
        self._scheduled = {
            name: [group["lr"] for group in optimizer.param_groups]
            for name, optimizer in optimizers.items()
            if name not in unscheduled
        }
        self._skipped = {name: torch.zeros((), device=self.device) for name in optimizers}
        self._most_patches = sys.maxsize
        self._clock, self._in_part = 0.0, False
        self._adopted: list[Any] = []
        self.state.step, self.state.elapsed, self.state.progress = 0, 0.0, 0.0

        self.add_event_handler(Events.EPOCH_STARTED, self._enter_part)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._leave_part)
        for handler in handlers:
            handler.attach(self)
            self.adopt(handler)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._stop_if_spent)

    def adopt(self, handler: Any) -> None:
        """Let a MONAI handler steer training, wherever it is attached, and save its state with the trainer's."""
        if isinstance(handler, LrScheduleHandler):
            scheduler = handler.lr_scheduler
            self._scheduled = {
                k: v for k, v in self._scheduled.items() if self.optimizers[k] is not scheduler.optimizer
            }
            self._adopted.append(scheduler)
        elif isinstance(handler, EarlyStopHandler):
            handler.set_trainer(self)
            self._adopted.append(handler._handler)

    def terminate(self, *_: Any, **__: Any) -> None:
        """Count the budget as spent, so that a run which stops early is still validated and finished."""
        self.state.progress = 1.0
        if self._in_part:
            self.terminate_epoch()

    def step(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Learn from one batch, and return its losses by name.

        Call ``learners[name]`` for the pass that :meth:`update` follows, and ``networks[name]`` for any other.
        """
        raise NotImplementedError

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.half)

    @contextmanager
    def frozen(self, name: str) -> Iterator[nn.Module]:
        """The discriminator of that name, for a pass whose gradient is to reach its input and not its weights."""
        try:
            yield self.networks[name].requires_grad_(False)
        finally:
            self.networks[name].requires_grad_(True)

    def update(self, names: str | Sequence[str], loss: torch.Tensor) -> None:
        """One optimiser step on the network or networks of that name, unless a gradient is not finite."""
        names = [names] if isinstance(names, str) else names
        for name in names:
            self.optimizers[name].zero_grad()
        loss.backward()
        gradients = [p.grad for name in names for p in self.networks[name].parameters() if p.grad is not None]
        broken = nn.utils.get_total_norm(gradients).isfinite().logical_not().float()
        for name in names:
            optimizer = self.optimizers[name]
            if isinstance(optimizer, torch.optim.Adam) and optimizer.defaults["fused"]:
                # As GradScaler does: the kernel skips the step, and the host need not wait.
                optimizer.found_inf = broken  # type: ignore[attr-defined]
                optimizer.step()
            elif not broken:
                optimizer.step()
            self._skipped[name].add_(1).mul_(broken)

    def _refuse_divergence(self) -> None:
        if torch.stack(list(self._skipped.values())).max() > _MAX_SKIPPED_IN_A_ROW:
            raise InputError(f"training diverged at step {self.state.step}; start again with a lower --learning_rate.")

    def run(self) -> None:  # type: ignore[override]
        """Train until the budget is spent, going on from a loaded state if there is one."""
        if self.state.progress >= 1:
            return
        if rank_and_world()[1] > 1:
            for name, network in self.networks.items():
                spare_layers = any(isinstance(part, ForeignNetwork) for part in network.modules())
                self.learners[name] = DistributedDataParallel(network, find_unused_parameters=spare_layers)
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True  # Every step has the same shapes.
            self.loader.deliver_to(self.device, torch.cuda.mem_get_info(self.device)[0] // 4)
        self.loader.seek(self.state.step)
        self.state.iteration, self.state.epoch = self.state.step, 0
        self._clock = time.monotonic() - self.state.elapsed
        with closing(self.loader):
            super().run()

    def _stop_if_spent(self) -> None:
        if self.state.progress >= 1:
            super().terminate()

    def _enter_part(self) -> None:
        self.state.epoch, self._in_part = self._part(), True

    def _part(self) -> int:
        return int(self.state.progress * self.state.max_epochs + 1e-9) + 1

    def _iteration(self, engine: Any, batchdata: dict[str, torch.Tensor]) -> StepLosses:  # type: ignore[override]
        factor = self.lr_schedule(self.state.progress) if self.lr_schedule else 1.0
        for name in self.optimizers:
            self.networks[name].train()
        for name, rates in self._scheduled.items():
            for group, rate in zip(self.optimizers[name].param_groups, rates, strict=True):
                group["lr"] = rate * factor
        losses = {name: loss.detach() for name, loss in self._step_in_memory(batchdata).items()}
        self._update_average()

        state = self.state
        state.step, state.elapsed = state.step + 1, time.monotonic() - self._clock
        if self.max_minutes:
            state.elapsed = gather(state.elapsed)[0]  # Ranks must agree on when a part ends.
        spent = state.step / (self.max_steps or float("inf")), state.elapsed / 60 / (self.max_minutes or float("inf"))
        state.progress = min(max(spent), 1.0)
        if state.step % _LOOK_EVERY == 0 or state.progress >= 1:
            self._refuse_divergence()
        if self._part() > state.epoch:
            self.terminate_epoch()
        return StepLosses([{"loss": losses.get("generator", next(iter(losses.values())))} | losses])

    def _on_device(self, values: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if values.ndim == 4 else torch.preserve_format
        moved = values[: self._most_patches].to(self.device, non_blocking=values.is_pinned())
        return moved.to(memory_format=layout)

    def _step_in_memory(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        while True:
            try:
                return self.step({key: self._on_device(values) for key, values in batch.items()})
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                patches = min(self._most_patches, *map(len, batch.values()))
                if patches == 1 or rank_and_world()[1] > 1:  # Other ranks would be left waiting for a gradient.
                    raise InputError(
                        f"--device {self.device}: has no memory for a batch of {patches}; "
                        "lower --batch_size or --patch_size."
                    ) from None
            self._most_patches = patches // 2
            logger.warning("Out of memory; going on with batches of %d.", self._most_patches)

    @torch.no_grad()
    def _update_average(self) -> None:
        if self.average:
            weight = 1 - min(self.average, (1 + self.state.step) / (10 + self.state.step))
            pairs = zip(self.result.state_dict().values(), self.networks["network"].state_dict().values(), strict=True)
            averaged, current = zip(*(pair for pair in pairs if pair[0].is_floating_point()), strict=True)
            torch._foreach_lerp_(averaged, current, weight)

    def _leave_part(self) -> None:
        """Each rank keeps its own batch norm statistics; all validate and keep the first rank's."""
        self._in_part = False
        if rank_and_world()[1] > 1:
            for buffer in [*self.networks["network"].buffers(), *self.result.buffers()]:
                torch.distributed.broadcast(buffer, 0)

    def _stateful(self) -> dict[str, Any]:
        names = {optimizer: name for name, optimizer in self.optimizers.items()}  # Networks may share one.
        optimizers = {f"{name} optimizer": optimizer for optimizer, name in names.items()}
        adopted = {f"handler {number}": part for number, part in enumerate(self._adopted)}
        return {**self.networks, **optimizers, **adopted, "result": self.result}

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        """All that a resumed run needs, as tensors and plain values. Take it between steps."""
        counters = {name: getattr(self.state, name) for name in ("step", "elapsed", "progress")}
        parts = {name: part.state_dict() for name, part in self._stateful().items()}
        return {**counters, **parts, "random": torch.get_rng_state()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for name in ("step", "elapsed", "progress"):
            setattr(self.state, name, state_dict[name])
        for name, part in self._stateful().items():
            part.load_state_dict(state_dict[name])
        torch.set_rng_state(state_dict["random"])
