"""Moving tiles to a device and back without holding up its arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch


class Copier:
    """Copies in the calling thread. Make it in the thread that runs the network, by :func:`copier_for`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def upload(self, tensor: torch.Tensor, then: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """``then(tensor)``, computed on the device and ready for the network. Any thread may call this."""
        return then(tensor.to(self.device))

    def download(self, tensors: Sequence[torch.Tensor]) -> Callable[[], list[np.ndarray]]:
        """Start to fetch results. The call that this returns waits for them, in any thread."""
        arrays = [tensor.cpu().numpy() for tensor in tensors]
        return lambda: arrays


class _CudaCopier(Copier):
    """Goes through pinned memory, on a stream for each direction, so that both overlap with the network."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._network = torch.cuda.current_stream(device)
        self._up, self._down = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def upload(self, tensor: torch.Tensor, then: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        with torch.cuda.device(self.device), torch.cuda.stream(self._up):
            result = then(tensor.pin_memory().to(self.device, non_blocking=True))
            self._up.record_event().synchronize()
        result.record_stream(self._network)  # Its memory must outlast the work that is queued there.
        return result

    def download(self, tensors: Sequence[torch.Tensor]) -> Callable[[], list[np.ndarray]]:
        self._down.wait_stream(self._network)
        with torch.cuda.stream(self._down):
            fetched = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
            arrived = self._down.record_event()
        for tensor in tensors:
            tensor.record_stream(self._down)

        def wait() -> list[np.ndarray]:
            arrived.synchronize()
            return [tensor.numpy() for tensor in fetched]

        return wait


def copier_for(device: torch.device) -> Copier:
    return _CudaCopier(device) if device.type == "cuda" else Copier(device)
