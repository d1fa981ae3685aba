import threading

import numpy as np
import pytest
import torch

from monai_vstain.inferers import ArraySink, SlideInferer, StainFinish, Window
from monai_vstain.networks import AttentionUNet
from monai_vstain.slides import ArraySlide, TissueMask, find_tissue
from monai_vstain.transforms import ScaleChannels
from tests.helpers import GLASS, livened, scan
from tests.networks.test_generator import PRESETS

SCALE = ScaleChannels([6000, 4000], [3000, 2000])
EVERYWHERE = TissueMask(np.ones((1, 1), bool), (1e6, 1e6))


@pytest.fixture(scope="module", params=PRESETS)
def network(request):
    """Each preset's layers, and so its reach and stride, at a width that runs fast."""
    arguments = PRESETS[request.param]
    return livened(AttentionUNet(2, **arguments | {"channels": [4] * len(arguments["channels"])}))


def run(pixels, network, mask=EVERYWHERE, region=None, **options):
    sink = ArraySink(region or Window(0, 0, *pixels.shape[1:]), StainFinish(mask, GLASS, "slide"))
    SlideInferer(**options).stream(ArraySlide(pixels), network, sink, SCALE, mask, region)
    return sink.pixels.astype(int)


def whole(pixels, network):
    with torch.no_grad():
        return network(SCALE(pixels)[None])[0].clip(0, 1).permute(1, 2, 0).numpy() * 255


@pytest.mark.parametrize(("tile_size", "batch_size"), [(173, 1), (256, 3), (700, 2), (4096, 1)])
def test_tiles_leave_no_trace_and_glass_has_no_edge(network, tile_size, batch_size):
    pixels = scan((700, 1100), glass_from=450)
    mask = find_tissue(ArraySlide(pixels))
    tiled, expected = run(pixels, network, mask, tile_size=tile_size, batch_size=batch_size), whole(pixels, network)
    assert expected[:, :450].std() > 10
    assert np.abs(tiled - expected)[:, :450].max() <= 0.51
    alpha = mask.alpha((0, 0), pixels.shape[1:])[..., None]
    assert np.abs(tiled - (expected * alpha + np.multiply(GLASS, 1 - alpha))).max() <= 0.51
    assert (tiled[:, 560:] == GLASS).all()


@pytest.mark.parametrize("shape", [(257, 255), (17, 33), (1, 300)])
def test_awkward_sizes(network, shape):
    pixels = scan(shape)
    assert np.abs(run(pixels, network, tile_size=100) - whole(pixels, network)).max() <= 0.51


def test_a_region_has_the_pixels_of_the_whole(network):
    pixels = scan((600, 600))
    part = run(pixels, network, region=Window(251, 263, 300, 333))
    assert np.abs(part - whole(pixels, network)[251:300, 263:333]).max() <= 0.51


def test_too_small_a_halo_would_show(network):
    pixels = scan((256, 256))
    assert np.abs(run(pixels, network, tile_size=64, halo_px=0) - whole(pixels, network)).max() > 5


def test_as_a_monai_inferer_on_a_strangers_network():
    network, images = torch.nn.Conv2d(2, 5, 7, padding=3), torch.randn(2, 2, 70, 90)
    torch.testing.assert_close(SlideInferer(32, halo_px=3)(images, network), network(images))
    with pytest.raises(ValueError, match="give halo_px"):
        SlideInferer()(images, network)


class Watched(torch.nn.Conv2d):
    reach, calls = 0, 0

    def __init__(self, before=lambda calls: None):
        super().__init__(2, 3, 1)
        self.before = before

    def forward(self, image):
        self.calls += 1
        self.before(self.calls)
        return super().forward(image)


def test_glass_is_not_run():
    pixels, network = scan((256, 2048), glass_from=150), Watched()
    run(pixels, network, find_tissue(ArraySlide(pixels)), tile_size=256, stride_px=1)
    assert network.calls == 1


def test_reading_and_writing_go_on_while_the_network_runs():
    """The second tile's network call ends only once the third is read and the first is written."""
    third_read, first_written, reads = threading.Event(), threading.Event(), []

    def prepare(pixels):
        reads.append(1)
        if len(reads) >= 3:
            third_read.set()
        return SCALE(pixels)

    class Sink:
        def has(self, block):
            return False

        def put(self, block, output):
            assert running.wait(20)
            first_written.set()

    def before(calls):
        if calls == 2:
            running.set()
            assert third_read.wait(20)
            assert first_written.wait(20)

    running, network = threading.Event(), Watched(before)
    slide = ArraySlide(np.zeros((2, 8, 2048), np.uint16))
    SlideInferer(512, stride_px=1).stream(slide, network, Sink(), prepare)
    assert network.calls == 4
