"""Our parts, as someone with a MONAI project of their own uses them."""

import monai.bundle
import pytest
import torch
from monai.data import MetaTensor
from monai.networks.blocks import Warp
from monai.transforms import Compose, MapTransform, Transform

from monai_vstain import load_model, transforms
from monai_vstain.bundle import bundle_folder
from monai_vstain.networks import FlowWarp
from tests.helpers import stain

ARGUMENTS = {"PrepareLabelFree": ([0] * 3, [1] * 3), "ScaleChannels": ([0.5] * 3, [2] * 3), "BeerLambertStain": (0,)}
ARGUMENTS |= dict.fromkeys(("NormaliseMacenko", "NormaliseReinhard"), (stain((64, 64)),))
KINDS = {name: kind for name in transforms.__all__ if isinstance(kind := getattr(transforms, name), type)}
ARRAY = [name for name, kind in KINDS.items() if issubclass(kind, Transform) and not issubclass(kind, MapTransform)]


@pytest.mark.parametrize("name", ["nuclei", "msr"])
def test_monai_loads_a_shipped_network(name):
    network = monai.bundle.load(name, bundle_dir=bundle_folder(name).parent, workflow_type="inference", device="cpu")
    image = torch.rand(1, 3, 24, 24)
    torch.testing.assert_close(network(image), load_model(name, "cpu").network(image))


@pytest.mark.parametrize("name", ARRAY)
def test_an_array_transform_has_a_dictionary_twin_that_keeps_metadata(name):
    pixels, arguments = torch.from_numpy(stain((32, 32), 1)), ARGUMENTS.get(name, ())
    image = MetaTensor(pixels.clone(), meta={"mpp": 0.25})
    twin = Compose([KINDS[f"{name}d"](["image", "label"], *arguments)]).set_random_state(3)
    result = twin({"image": image, "label": image, "id": "a"})
    plain = Compose([KINDS[name](*arguments)]).set_random_state(3)(pixels)
    for key in ("image", "label"):
        assert result[key].meta["mpp"] == 0.25
        torch.testing.assert_close(result[key].as_tensor(), torch.as_tensor(plain))
    assert result["id"] == "a"
    assert torch.equal(image, pixels)


def test_a_simulated_scans_pixels_are_twice_as_large():
    assert transforms.RandScanDegradation()(MetaTensor(torch.rand(3, 32, 32))).pixdim.tolist()[:2] == [2, 2]


@pytest.mark.filterwarnings("ignore:monai.networks.blocks.Warp")
@pytest.mark.parametrize("options", [(), ("nearest", "zeros"), ("bicubic", "reflection")])
def test_the_warp_stands_in_for_monais_and_stays_in_float32(options):
    image, flow = torch.rand(1, 2, 9, 300), (3 * torch.randn(1, 2, 9, 300)).bfloat16()
    assert isinstance(FlowWarp(*options), Warp)
    with torch.autocast("cpu"):
        ours = FlowWarp(*options)(image, ddf=flow)
    torch.testing.assert_close(ours, Warp(*options)(image, flow.float()))
