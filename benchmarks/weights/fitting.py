"""A training loop for a fixed time. On a GPU, a whole step with its patches is replayed as one CUDA graph."""

import time

import torch

from monai_vstain.engines import Soap

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_EAGER_STEPS, _REFRESH = 12, 100


def halved(network, *inputs):
    """Run ``network`` in bfloat16 on a GPU."""
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda", cache_enabled=False):
        return network(*(x.contiguous(memory_format=torch.channels_last) for x in inputs))


def _graphed(step, optimiser):
    stream, graph, count = torch.cuda.Stream(), torch.cuda.CUDAGraph(), 0
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_EAGER_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    for state in optimiser.state.values():  # A graph cannot count, so the moments' bias is removed once.
        state["square"] /= 1 - optimiser.defaults["betas"][1] ** state["step"]
        state["step"] = 1000 * optimiser.defaults["refresh"]
    with torch.cuda.graph(graph):
        loss = step()

    def replay():
        nonlocal count
        graph.replay()
        if (count := count + 1) % _REFRESH == 0:
            refresh_in_place(optimiser)
        return loss

    return replay


def refresh_in_place(optimiser):
    for state in (state for state in optimiser.state.values() if state["bases"]):
        Soap._refresh(fresh := state | {"bases": list(state["bases"])})
        torch._foreach_copy_(*([each["mean"], each["square"], *each["bases"]] for each in (state, fresh)))


def fit(network, loss_of_a_batch, end, rate, decay, graph=True):
    """Train until the time ``end``, at a rate that warms up and then falls to zero. Returns the number of steps."""
    weights = list(network.to(DEVICE, memory_format=torch.channels_last).train().parameters())
    optimiser = Soap(weights, rate, weight_decay=decay, factored=True)
    held_back = torch.full((), 0.95, device=DEVICE)  # The schedule, as the share of each step that is undone.

    def step():
        optimiser.zero_grad()
        with DEVICE:
            loss = loss_of_a_batch()
        loss.backward()
        with torch.no_grad():
            before = [weight.clone() for weight in weights]
            for weight in weights:
                weight.grad.nan_to_num_(0, 0, 0)
            torch.nn.utils.clip_grad_norm_(weights, 2.0)
            optimiser.step()
            for weight, old in zip(weights, before, strict=True):
                weight.lerp_(old, held_back)
        return loss.detach()

    run = _graphed(step, optimiser) if graph and DEVICE.type == "cuda" else step
    start, losses, tenths = time.time(), [], 1
    while (progress := (time.time() - start) / max(end - start, 1)) < 1:
        held_back.fill_(1 - min(0.05 + progress / 0.03, 1, (1 - progress) / 0.75))
        losses.append([run() for _ in range(5)][-1].item())
        if progress * 10 > tenths:
            print(
                f"{progress:.0%}: step {5 * len(losses)}, loss {sum(losses[-20:]) / len(losses[-20:]):.4f}", flush=True
            )
            tenths += 1
    network.eval().requires_grad_(False)
    return 5 * len(losses)


def store(path, network, steps):
    path.parent.mkdir(parents=True, exist_ok=True)
    state = {key: (value.half() if value.ndim == 4 else value).cpu() for key, value in network.state_dict().items()}
    torch.save({"state": state, "steps": steps}, path)
