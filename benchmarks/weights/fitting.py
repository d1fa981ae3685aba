"""A training loop for a fixed time, whose whole step is one CUDA graph."""

import time

import torch
from torch import nn


class Muon:
    """Momentum made orthogonal (Jordan et al., 2024), scaled to the size of an AdamW step. ``rate`` is a tensor."""

    def __init__(self, weights, rate, decay):
        self.weights, self.rate, self.decay = weights, rate, decay
        self.means = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self):
        for weight, mean in zip(self.weights, self.means, strict=True):
            matrix = weight.grad.lerp(mean.lerp_(weight.grad, 0.05), 0.95).flatten(1)
            tall = matrix.shape[0] > matrix.shape[1]
            x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
            x = x.bfloat16() if x.is_cuda else x
            for _ in range(5):
                gram = x @ x.T
                x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            direction = (x.T if tall else x).reshape(weight.shape) * (0.2 * max(matrix.shape) ** 0.5)
            weight.sub_(self.rate * (direction + self.decay * weight))


def _captured(step):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def fit(network, loss_of_a_batch, until, rate, decay, save, graph=True):
    """Train till ``time.time()`` is ``until``, at a ``rate`` that warms up and then falls to zero.

    ``save`` is called with the number of steps at each tenth of the time.
    """
    device = next(network.parameters()).device
    now, mean = torch.zeros((), device=device), torch.zeros((), device=device)
    hidden = [m.weight for m in network.modules() if isinstance(m, nn.Conv2d | nn.ConvTranspose2d)]
    hidden = [weight for weight in hidden if min(weight.shape[:2]) > 12]
    others = [weight for weight in network.parameters() if not any(weight is other for other in hidden)]
    adam = torch.optim.AdamW(others, now, (0.9, 0.99), weight_decay=0.01, foreach=now.is_cuda, capturable=now.is_cuda)
    optimisers = adam, Muon(hidden, now, decay)

    def step():
        network.zero_grad()
        loss = loss_of_a_batch()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for optimiser in optimisers:
            optimiser.step()
        mean.lerp_(loss.detach(), 0.02)

    network.train()
    run = _captured(step) if graph and device.type == "cuda" else step
    start, steps, tenths = time.time(), 0, 1
    while (progress := (time.time() - start) / max(until - start, 1e-3)) < 1:
        now.fill_(rate * min(0.02 + progress / 0.03, 1, (1 - progress) / 0.75))
        for _ in range(4):
            run()
        steps, loss = steps + 4, mean.item()
        if progress * 10 > tenths:
            print(f"{progress:.0%}: step {steps}, loss {loss:.4f}", flush=True)
            tenths += 1
            save(steps)
    network.zero_grad()
    network.eval()
    save(steps)
