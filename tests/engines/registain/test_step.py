import itertools

import pytest
import torch
from ignite.engine import Events
from monai.losses import PatchAdversarialLoss

from monai_vstain.data import PairedPatches, PairedTrainingSet, StepLoader
from monai_vstain.engines import AlternatingSchedule, LinearDecay, RegiStainTrainer, TargetAlignment
from monai_vstain.losses import BerHuLoss, FlowSmoothnessLoss, LocalNCCLoss
from monai_vstain.networks import AttentionUNet, CorrelationFlowNet, PatchCritic, SmoothFlow
from monai_vstain.utils import InputError
from tests.helpers import stain


@pytest.fixture(scope="module")
def patches(pairs):
    data = PairedTrainingSet(pairs)
    return PairedPatches(data.train, data.train_scalings, 32)


def trainer_of(patches, pixel=None, **options):
    torch.manual_seed(0)
    g, d = AttentionUNet(2, channels=[4, 4], depth=1), PatchCritic(channels=[4])
    r = TargetAlignment(CorrelationFlowNet(), SmoothFlow(2, 4))
    losses = {
        "pixel": pixel or BerHuLoss(),
        "adversarial": PatchAdversarialLoss(no_activation_leastsq=True),
        "similarity": LocalNCCLoss(),
        "smoothness": FlowSmoothnessLoss(),
    }
    optimizers = [torch.optim.Adam(network.parameters(), 1e-3) for network in (g, d, r)]
    loader = StepLoader(patches, 2)
    weights = dict.fromkeys(losses, 1.0)
    return RegiStainTrainer(
        g,
        optimizers[0],
        losses,
        weights,
        d,
        optimizers[1],
        r,
        optimizers[2],
        device="cpu",
        data_loader=loader,
        **options,
    )


def steps_taken(trainer):
    return [max((int(s["step"]) for s in o.state.values()), default=0) for o in trainer.optimizers.values()]


def test_the_papers_ratio_falls_from_twelve_to_three():
    due = [step for step, updates in enumerate(itertools.islice(AlternatingSchedule(), 330_000), 1) if updates[1]]
    gaps = [after - before for before, after in itertools.pairwise([0, *due])]
    assert gaps == [max(3, 12 - done // 4000) for done in range(len(gaps))]
    assert gaps[-1] == 3


@pytest.mark.parametrize(("block", "steps", "expected"), [(0, 9, [9, 3, 3]), (2, 11, [9, 3, 2])])
def test_each_network_learns_when_it_is_due(patches, block, steps, expected):
    trainer = trainer_of(patches, schedule=AlternatingSchedule(3, 3, block=block), max_steps=steps)
    trainer.run()
    assert steps_taken(trainer) == expected


@pytest.mark.parametrize(("steps", "expected"), [(10, [3, 5, 8, 10]), (2, [1, 2])])
def test_epochs_divide_the_budget_and_the_last_ends_it(patches, steps, expected):
    trainer, ends = trainer_of(patches, max_steps=steps, max_epochs=4), []
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: ends.append(trainer.state.step))
    trainer.run()
    assert ends == expected


def test_no_batch_comes_twice(patches):
    trainer, seen = trainer_of(patches, max_steps=6, max_epochs=3), []
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: seen.append(trainer.state.batch["image"][0]))
    trainer.run()
    torch.testing.assert_close(seen, [patches[2 * step]["image"] for step in range(6)])


def test_a_timed_run_ends_with_its_schedule_finished(patches, monkeypatch):
    trainer, rates = trainer_of(patches, max_steps=10**6, max_minutes=1, lr_schedule=LinearDecay()), []
    monkeypatch.setattr("monai_vstain.engines.trainer.time.monotonic", lambda: 15.0 * trainer.state.iteration)
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: rates.append(trainer.optimizers["network"].param_groups[0]["lr"])
    )
    trainer.run()
    assert rates == pytest.approx([1e-3, 1e-3, 1e-3, 5e-4])


def test_no_non_finite_update_reaches_the_weights(patches):
    trainer = trainer_of(patches, lambda pred, *_: pred.mean() * torch.nan, max_steps=60, adversary_from=1)
    with pytest.raises(InputError, match="diverged"):
        trainer.run()
    assert steps_taken(trainer)[0] == 0
    assert all(p.isfinite().all() for p in trainer.result.parameters())


def test_a_step_runs_in_bfloat16_with_float32_losses(patches):
    trainer, seen = trainer_of(patches, schedule=AlternatingSchedule(1, 1), max_steps=2), set()
    trainer.half = True
    trainer.networks["network"].head.register_forward_hook(lambda _, inputs, output: seen.add(output.dtype))
    trainer.run()
    assert seen == {torch.bfloat16}
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in trainer.state.output[0].values())
    assert steps_taken(trainer) == [2, 2, 2]


def test_the_anchor_pushes_back_against_a_steady_shift_but_not_random_ones():
    target, shift = torch.from_numpy(stain((32, 32)))[None], torch.ones(1, 2, 32, 32)
    steady, random = (TargetAlignment(CorrelationFlowNet(), strength=1) for _ in range(2))
    for step in range(400):
        against, along = steady.align(target, shift)[0], random.align(target, shift * (-1) ** (step + 1))[0]
    torch.testing.assert_close(against[..., 1:, 1:], target[..., :-1, :-1], atol=0.01, rtol=0)
    torch.testing.assert_close(along[..., :-1, :-1], target[..., 1:, 1:], atol=0.02, rtol=0)
