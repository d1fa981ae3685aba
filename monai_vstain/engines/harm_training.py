"""Teaching a trained stain's critic which faults of a scan do harm."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain.analysis.trust.critic import HarmCritic, tile_corners
from monai_vstain.analysis.trust.random_faults import RandomFaults
from monai_vstain.analysis.trust.trials import Network, Sample, stain_change
from monai_vstain.engines.soap import Soap
from monai_vstain.models import StainFacts, StainModel
from monai_vstain.models.input_check import spread_over, training_samples
from monai_vstain.models.registain import Scan
from monai_vstain.models.stain_trust import as_input, on_cpu
from monai_vstain.utils import progress_bar

_STEPS_PER_STEP, _LEAST_STEPS, _MOST_STEPS = 0.5, 500, 4000
_BATCH, _REMEMBERED, _RATE = 12, 600, 5e-3
_SOUND_SLIDES, _EVEN_HARM = 32, 1.25


def _examples(samples: Sequence[Sample], stain: Network, random: np.random.Generator) -> Iterator[list[torch.Tensor]]:
    """Tiles and their harms, without end: each time one as on another day, and the same with three faults."""
    places = [(sample, *tile_corners(sample)) for sample in samples]
    side = max(side for _, _, side in places)
    places = [place for place in places if len(place[1]) and place[2] == side]
    while places:
        sample, corners, _ = places[random.integers(len(places))]
        last, faults = np.subtract(sample.pixels.shape[1:], side), RandomFaults(random, *sample.levels)
        y, x = (random.choice(corners) + random.integers(-32, 33, 2)).clip(0, last)
        tile = faults.drift(sample.pixels[:, y : y + side, x : x + side].astype(np.float32))
        tiles = torch.stack([sample.as_scanned(image) for image in (tile, *(faults(tile) for _ in range(3)))])
        stains = stain(tiles)[:, None]
        yield [tiles, torch.tensor([stain_change(one, stains[0])[0] for one in stains])]


def train_critic(samples: Sequence[Sample], stain: Network, steps: int) -> HarmCritic | None:
    """From sound fields and the network that stains them; None if they hold too little tissue."""
    random, memory = np.random.default_rng(0), deque[tuple[torch.Tensor, torch.Tensor]](maxlen=_REMEMBERED)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        critic = HarmCritic(len(samples[0].pixels))
    optimizer = Soap(critic.parameters(), _RATE, weight_decay=0.02, refresh=20, factored=True)
    bar = progress_bar(True, iterable=range(steps), desc="Learning what harms", unit="step")
    for step, (tiles, harms) in zip(bar, _examples(samples, stain, random), strict=False):
        memory.extend(zip(tiles, harms, strict=True))
        batch = [memory[index] for index in random.integers(len(memory), size=_BATCH)]
        tiles, harms = (torch.stack(part) for part in zip(*batch, strict=True))
        optimizer.param_groups[0]["lr"] = _RATE * min((step + 1) / 20, 1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        harmed = 1 - 1 / (1 + (harms / _EVEN_HARM) ** 4)
        with torch.enable_grad():
            F.binary_cross_entropy_with_logits(critic(tiles), harmed).backward()
        optimizer.step()
    return critic if memory and all(weight.isfinite().all() for weight in critic.parameters()) else None


def calibrate_with_critic(
    model: StainModel, train: Sequence[Scan], val: Sequence[Scan], patients: Sequence[str]
) -> StainFacts:
    """:meth:`StainModel.calibrate`, with a critic, for a tenth more training time. Brief runs get none."""
    facts = model.calibrate(train, val, patients)
    steps = min(int(_STEPS_PER_STEP * facts.training.get("steps", 0)), _MOST_STEPS)
    if steps < _LEAST_STEPS or not facts.input_fit:
        return facts
    seen = [model.stain(*scan) for scan in train]
    samples = training_samples([as_input(stained) for stained in seen])
    if not samples or not (critic := train_critic(samples, on_cpu(seen[0]), steps)):
        return facts
    unseen = (as_input(model.stain(*scan)) for scan in spread_over(val, _SOUND_SLIDES))
    critic.allow([one.sample(facts.input_fit["side_px"]) for one in unseen])
    return replace(facts, input_fit=facts.input_fit | {"critic": critic.as_data()})
