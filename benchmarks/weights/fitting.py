"""A training loop for a fixed time."""

import time

import torch


def fit(network, optimiser, loss_of_a_batch, minutes):
    """Train at a rate that warms up and then falls to zero. Returns the number of steps."""
    rate, start, steps, mean, tenths = optimiser.param_groups[0]["lr"], time.time(), 0, None, 1
    network.to(memory_format=torch.channels_last).train()
    while (progress := (time.time() - start) / 60 / minutes) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(0.05 + progress / 0.02, 1, (1 - progress) / 0.75)
        optimiser.zero_grad()
        loss = loss_of_a_batch()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        steps, mean = steps + 1, loss.item() if mean is None else 0.99 * mean + 0.01 * loss.item()
        if progress * 10 > tenths:
            print(f"{progress:.0%}: step {steps}, {time.process_time():.0f} CPU s, loss {mean:.4f}", flush=True)
            tenths += 1
    network.eval()
    return steps
