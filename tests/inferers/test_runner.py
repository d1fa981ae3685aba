"""The paths that a GPU takes, as far as a CPU can follow them."""

import numpy as np
import pytest
import torch

from monai_vstain import load_model
from monai_vstain.inferers import ArraySink, SlideInferer, StainFinish, Window
from monai_vstain.networks import AtScale, AttentionUNet, CompactEnlarger
from monai_vstain.slides import ArraySlide
from monai_vstain.utils import InputError
from tests.helpers import GLASS, livened, scan
from tests.inferers.test_slide_inferer import EVERYWHERE, SCALE, run, whole


@pytest.fixture
def network():
    return livened(AttentionUNet(2, channels=[4, 4], depth=1))


def with_memory_for(network, pixels):
    """Has ``network`` run out of memory above that many pixels, and gives the list of the batches that it ran."""
    ran = []

    def allocate(_, inputs):
        if inputs[0][:, 0].numel() > pixels:
            raise torch.OutOfMemoryError
        ran.append(len(inputs[0]))

    network.register_forward_pre_hook(allocate)
    return ran


def test_out_of_memory_halves_the_batch(network, caplog):
    pixels = scan((128, 1024))
    expected, ran = whole(pixels, network), with_memory_for(network, 2 * 128 * 150)
    assert np.abs(run(pixels, network, tile_size=128, batch_size=4) - expected).max() <= 0.51
    assert (max(ran), sum(ran)) == (2, 8)
    assert caplog.text.count("batches of 2") == 1


def test_then_it_cuts_the_tiles_smaller_and_at_last_says_so(network):
    pixels = scan((301, 300))
    expected, ran = whole(pixels, network), with_memory_for(network, 100**2)
    assert np.abs(run(pixels, network) - expected).max() <= 0.51
    assert len(ran) == 16
    with_memory_for(network, 100)
    with pytest.raises(InputError, match="no memory for a tile"):
        run(pixels, network)


def test_an_enlarger_backs_off_too():
    network, image = AtScale(CompactEnlarger(4, 1), 4).eval(), torch.rand(1, 3, 70, 61)
    expected = network(image)[0]
    with_memory_for(network, 60**2)
    torch.testing.assert_close(SlideInferer().runner(network)(image, Window(0, 0, 280, 244))[0], expected)


def test_half_precision_stays_within_two_levels(run_folder):
    exact, quick = (load_model(run_folder, "cpu", SlideInferer(half=half)) for half in ("false", "true"))
    types, pixels = [], scan((96, 96), 11)
    quick.frozen.head.register_forward_hook(lambda _, inputs, output: types.append(output.dtype))
    assert np.abs(quick.predict(pixels, 0.5).astype(int) - exact.predict(pixels, 0.5)).max() <= 2
    assert types[-1] == torch.float16


@pytest.mark.parametrize("offset", [100.0, 1e5])
def test_a_network_that_half_precision_would_spoil_runs_in_float32(offset):
    """It adds a large number and takes it off again. The second is beyond float16's range."""
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.Conv2d(3, 3, 1)).requires_grad_(False)
    network[0].bias.fill_(offset)
    network[1].bias.fill_(0.5 - offset)
    network[1].weight.copy_(torch.eye(3)[..., None, None])
    pixels = scan((64, 64))
    np.testing.assert_array_equal(run(pixels, network, half=True, halo_px=0), run(pixels, network, halo_px=0))


@pytest.mark.parametrize("dtype", ["u2", ">u2", "f8"])
def test_scaling_on_the_device_gives_the_same_pixels(network, dtype):
    pixels, sink = scan((70, 90)).astype(dtype), ArraySink(Window(0, 0, 70, 90), StainFinish(EVERYWHERE, GLASS, ""))
    SlideInferer().stream(ArraySlide(pixels), network, sink, SCALE, prepare_on_device=True)
    np.testing.assert_array_equal(sink.pixels, run(pixels, network))


def test_the_usual_tile_is_compiled_as_one_graph(network):
    graphs, pixels = [], scan((256, 256))
    found = run(pixels, network, tile_size=64, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    assert np.abs(found - whole(pixels, network)).max() <= 0.51
    assert len(graphs) == 1


def test_a_compiler_that_fails_does_not_stop_the_slide(network, caplog):
    def broken(*_):
        raise OSError("no C compiler")

    pixels = scan((192, 192))
    assert np.abs(run(pixels, network, tile_size=64, backend=broken) - whole(pixels, network)).max() <= 0.51
    assert caplog.text.count("torch.compile failed") == 1
