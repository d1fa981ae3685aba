from types import SimpleNamespace

import pytest
import torch

from monai_vstain.engines import Turning
from tests.helpers import stain


class Shift(torch.nn.Module):
    def __init__(self, px):
        super().__init__()
        self.px = px

    def forward(self, image):
        return image.roll(self.px, dims=-1) * 0.8


@pytest.mark.parametrize(("px", "poses"), [(0, 8), (3, 1)])
def test_training_ends_upright_if_the_optics_have_a_direction(px, poses):
    images = [torch.from_numpy(stain((32, 32), seed)) for seed in range(4)]
    turning = Turning([{"image": image, "label": image.roll(px, dims=-1)} for image in images], count=4)
    batch = {"image": images[0][None], "label": images[0][None]}
    assert turning(batch, Shift(px), SimpleNamespace(progress=0.1, step=1)) is batch
    for progress, expected in ((0.5, 8), (0.8, poses)):
        turned = [turning(batch, Shift(px), SimpleNamespace(progress=progress, step=step)) for step in range(60)]
        assert all(torch.equal(each["image"], each["label"]) for each in turned)
        assert len({each["image"].numpy().tobytes() for each in turned}) == expected
