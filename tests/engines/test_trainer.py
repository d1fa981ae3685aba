"""What the trainer does for a GPU, as far as a CPU can follow it."""

import itertools

import pytest
import torch
from monai.losses import PatchAdversarialLoss
from monai.networks.blocks import Warp
from torch.utils._python_dispatch import TorchDispatchMode

from monai_vstain.data import PairedPatches, PairedTrainingSet, StepLoader, UnpairedPatches
from monai_vstain.data.sections import Section
from monai_vstain.engines import BudgetTrainer
from monai_vstain.losses.adversarial import DeviceAdversarialLoss
from monai_vstain.networks import FlowWarp
from monai_vstain.utils import InputError


@pytest.fixture(scope="module")
def data(pairs):
    return PairedTrainingSet(pairs)


class Fitter(BudgetTrainer):
    def __init__(self, data, spoil=lambda trainer, batch: 1, fused=True, **options):
        torch.manual_seed(0)
        network, self.spoil = torch.nn.Conv2d(2, 3, 1), spoil
        loader = StepLoader(PairedPatches(data.train, data.train_scalings, 16), 5)
        optimizer = torch.optim.Adam(network.parameters(), fused=fused)
        super().__init__("cpu", loader, {"network": network}, {"network": optimizer}, max_epochs=1, **options)

    def step(self, batch):
        factor = self.spoil(self, batch)
        loss = (self.learners["network"](batch["image"]) - batch["label"]).square().mean() * factor
        self.update("network", loss)
        return {"loss": loss}


def test_a_fused_optimiser_skips_bad_steps_like_any_other(data):
    def spoil(trainer, _):
        return torch.nan if trainer.state.step % 3 == 0 else 1

    fused, plain = (Fitter(data, spoil, fused, max_steps=9) for fused in (True, False))
    for trainer in (fused, plain):
        trainer.run()
        assert [int(state["step"]) for state in trainer.optimizers["network"].state.values()] == [6, 6]
    torch.testing.assert_close(fused.result.weight, plain.result.weight)
    with pytest.raises(InputError, match="diverged"):
        Fitter(data, lambda *_: torch.nan, max_steps=55).run()


def test_a_step_reads_no_value_back(data):
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += function is torch.ops.aten._local_scalar_dense.default
            return function(*args, **kwargs or {})

    for fused in (True, False):
        trainer = Fitter(data, fused=fused, max_steps=9, average=0.9)
        batch = next(iter(trainer.loader))
        with Reads() as reads:
            trainer._iteration(trainer, batch)
        assert bool(reads.count) != fused


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
        RuntimeError("upsample_bilinear2d_nhwc only supports output tensors with less than INT_MAX elements"),
    ],
)
def test_out_of_memory_halves_the_batch_and_goes_on(data, error):
    sizes = []

    def fitting(most):
        def allocate(trainer, batch):
            sizes.append(len(batch["image"]))
            if sizes[-1] > most:
                with trainer.frozen("network"):
                    raise error
            return 1

        return allocate

    Fitter(data, fitting(2), max_steps=3).run()
    assert sizes == [5, 2, 2, 2]
    with pytest.raises(InputError, match="no memory for a batch of 1"):
        Fitter(data, fitting(0), max_steps=3).run()


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("patch_size", [33, 120])
def test_patches_cut_on_the_device_are_those_of_the_host(data, paired, patch_size, monkeypatch):
    monkeypatch.setattr("monai_vstain.data.patches._UPLOAD_PX", 50)

    def batches(room_bytes):
        if paired:
            patches = PairedPatches(data.train, data.train_scalings)
        else:
            inputs, stains = (
                [Section(pair.row, pair.slides[n], pair.mask, pair.stored_shape) for pair in data.train] for n in (0, 1)
            )
            patches = UnpairedPatches(inputs, data.train_scalings, stains)
            patches.stains.patch_size = patch_size
        patches.patch_size, loader = patch_size, StepLoader(patches, 8)  # 120 px are more than the images' height.
        loader.deliver_to(torch.device("cpu"), room_bytes)
        if room_bytes > patches.resident_bytes():
            patches._read = None
        return list(itertools.islice(loader, 3))

    torch.testing.assert_close(batches(1 << 30), batches(1000), atol=0, rtol=0)


@pytest.mark.parametrize("criterion", ["least_squares", "bce", "hinge"])
def test_the_adversarial_loss_is_monais(criterion):
    scores = torch.randn(2, 1, 5, 5)
    for roles in ((True, True), (False, True), (True, False)):
        expected = PatchAdversarialLoss(criterion=criterion)(scores.clone(), *roles)
        assert DeviceAdversarialLoss(criterion=criterion)(scores.clone(), *roles) == expected


def test_the_warp_is_monais():
    image, flow = torch.rand(2, 3, 9, 14), 4 * torch.randn(2, 2, 9, 14)
    with pytest.warns(UserWarning, match="grid_sample"):
        monais = Warp(mode="bilinear", padding_mode="border")
    assert torch.equal(FlowWarp()(image, flow), monais(image, flow))
