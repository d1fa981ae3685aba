import numpy as np
import openslide
import pytest
import torch
import torch.nn.functional as F

from monai_vstain import load_model
from monai_vstain.inferers import SlideInferer
from monai_vstain.models import MsrFacts, MsrModel, describe_network
from monai_vstain.networks import AtScale, CompactEnlarger
from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.utils import InputError
from tests.helpers import GLASS, fails, stain, vstain
from tests.scans import reduced, save_rgb, to_bytes

LOW = to_bytes(stain((50, 77)))


def made_up(tile_size=1024, degradation="real", **options):
    """A model whose random network adds strong detail and a tint."""
    torch.manual_seed(0)
    network = CompactEnlarger(8, 2)
    for head in network.heads:
        torch.nn.init.normal_(head.weight, 0.3, 0.3)
    about = {"scales": [2, 4, 8], "degradation": degradation, "losses": ["pixel"], "mpp": 2.0}
    facts = MsrFacts(bundle="msr", preset="compact", network=describe_network(network), **about)
    return MsrModel(facts, network, SlideInferer(tile_size, **options))


@torch.no_grad()
def whole(model, pixels, scale):
    return AtScale(model.network, scale)(torch.from_numpy(pixels)[None] / 255)[0].clamp(0, 1).numpy() * 255


@pytest.mark.parametrize(("scale", "tile_size", "batch_size"), [(2, 37, 1), (4, 64, 3), (8, 203, 2)])
def test_tiles_leave_no_trace(scale, tile_size, batch_size):
    model = made_up(tile_size, batch_size=batch_size)
    assert np.abs(model.predict(LOW, 2.0, scale=scale) - whole(model, LOW, scale)).max() <= 0.51
    cut = made_up(tile_size, halo_px=0)
    assert np.abs(cut.predict(LOW, 2.0, scale=scale) - whole(model, LOW, scale)).max() > 3


def test_as_a_monai_inferer():
    network, images = AtScale(made_up().network, 4), torch.rand(2, 3, 21, 30)
    torch.testing.assert_close(SlideInferer(50)(images, network), network(images))


def test_a_region_has_the_pixels_of_the_whole_and_is_white_beyond_it():
    model, slide = made_up(), ArraySlide(LOW, (2.0, 2.0))
    region = model.predict_region(slide, (31, 40), (30, 9), scale=4)
    assert region.shape == (3, 120, 36)
    assert np.abs(region[:, :76] - whole(model, LOW, 4)[:, 124:, 160:196]).max() <= 0.51
    assert (region[:, 76:] == 255).all()
    with pytest.raises(InputError, match="lie outside it"):
        model.predict_region(slide, (50, 0), (4, 4))


def test_the_output_has_the_inputs_colours_whatever_the_network_adds():
    model = made_up()
    raw = model.network(torch.from_numpy(LOW)[None] / 255)[2][0].detach().numpy() * 255
    assert np.abs(raw.mean(axis=(1, 2)) - LOW.mean(axis=(1, 2))).max() > 1
    assert np.abs(reduced(model.predict(LOW, 2.0)).mean(axis=(1, 2)) - LOW.mean(axis=(1, 2))).max() < 0.1


def test_fine_grained_tissue_is_not_taken_for_glass():
    model, pixels = made_up(), reduced(to_bytes(stain((256, 256))))
    assert np.abs(model.predict(pixels, 2.0, scale=2) - whole(model, pixels, 2)).max() <= 0.51


def test_every_bit_depth_gives_the_same():
    model = made_up()
    for pixels in (LOW.astype(np.uint16) * 257, LOW / np.float32(255)):
        assert np.abs(model.predict(pixels, 2.0, scale=2) - whole(model, LOW, 2)).max() <= 0.51


def test_another_pixel_size_is_resampled_with_a_warning(caplog, monkeypatch):
    monkeypatch.setattr("monai_vstain.models.msr.logger.handlers", [caplog.handler])
    assert made_up().predict(LOW, 2.05, scale=2).shape == (3, 100, 154)
    assert not caplog.records
    assert made_up().predict(LOW, 4.0, scale=2).shape == (3, 200, 308)
    assert "resampled from 4 µm/px to the model's 2" in caplog.text


def test_a_model_of_clean_inputs_warns_of_jpeg_once(caplog, monkeypatch):
    monkeypatch.setattr("monai_vstain.models.msr.logger.handlers", [caplog.handler])
    monkeypatch.setattr("monai_vstain.models.msr.logger.propagate", False)
    model = made_up(degradation="bicubic")
    for _ in range(2):
        model.predict(LOW, 2.0, scale=2)
    assert caplog.text.count("JPEG-compressed") == 1


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (LOW, {}, "has no pixel size"),
        (LOW, {"mpp": 1.0}, "much finer"),
        (LOW, {"mpp": 4.5}, "twice as coarse"),
        (LOW, {"mpp": 2.0, "scale": 3}, "learned 2, 4 and 8"),
        (LOW[:1], {"mpp": 2.0}, "is grey"),
    ],
)
def test_refusals(pixels, options, cause):
    with pytest.raises(InputError, match=cause):
        made_up().predict(pixels, **options)


def test_a_slide_becomes_a_pyramid_and_its_glass_keeps_its_colour_unrun(tmp_path):
    pixels, model, seen = to_bytes(stain((64, 512), glass_from=100)), made_up(512), []
    source = save_rgb(tmp_path / "low.ome.tif", pixels, 2.0)
    model.frozen.register_forward_hook(lambda *_: seen.append(1))
    with open_slide(model.predict_slide(source, tmp_path / "x8.ome.tif", compression="deflate")) as result:
        assert (result.shape, result.mpp, result.provenance["synthetic"]) == ((512, 4096), (0.25, 0.25), "true")
        assert np.abs(result.read((0, 0), (512, 800)) - whole(model, pixels[:, :, :128], 8)[:, :, :800]).max() <= 0.51
        assert (result.read((0, 2048), (512, 2048)).T == GLASS).all()
    assert len(seen) <= 4
    assert openslide.OpenSlide(tmp_path / "x8.ome.tif").level_dimensions[3] == (512, 64)


def test_an_interrupted_slide_resumes(tmp_path):
    source, model, seen = save_rgb(tmp_path / "low.ome.tif", to_bytes(stain((16, 320))), 2.0), made_up(512), []

    def interrupt(*_):
        seen.append(1)
        if len(seen) == 4:
            raise KeyboardInterrupt

    model.frozen.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.predict_slide(source, tmp_path / "x8.ome.tif", compression="deflate")
    assert not (tmp_path / "x8.ome.tif").exists()
    model.predict_slide(source, tmp_path / "x8.ome.tif", compression="deflate")
    assert len(seen) == 6
    assert np.array_equal(
        open_slide(tmp_path / "x8.ome.tif").read(), made_up(512).predict(open_slide(source).read(), 2)
    )


def test_results_and_inputs_are_safe(tmp_path):
    source, model = save_rgb(tmp_path / "low.ome.tif", LOW, 2.0), made_up()
    made = model.predict_slide(source, tmp_path / "big.png", scale=2).stat().st_mtime_ns
    assert model.predict_slide(source, tmp_path / "big.png", scale=2).stat().st_mtime_ns == made
    huge = ArraySlide(np.broadcast_to(np.uint8(9), (3, 1100, 130_000)), (2.0, 2.0))
    for slide, output, cause in (
        (source, "big.png", "exists"),
        (source, "low.ome.tif", "is both an input and a result"),
        (tmp_path / "big.png", "again.png", "itself a generated image"),
        (huge, "huge.png", "too large for PNG"),
        (huge, "huge.ome.tif", "px a side"),
    ):
        with pytest.raises(InputError, match=cause):
            model.predict_slide(slide, tmp_path / output)


def test_the_shipped_weights_run_by_name_and_pass_over_their_own_results(tmp_path):
    save_rgb(tmp_path / "low.ome.tif", LOW, 2.0)
    for scale in (8, 2):
        vstain("infer", "msr", "--input", tmp_path, "--scale", scale, "--output_dir", tmp_path)
        assert open_slide(tmp_path / f"low.x{scale}.ome.tif").mpp == (2 / scale, 2 / scale)
    assert "much finer" in fails("infer", "msr", "--input", tmp_path, "--mpp", 0.25, "--output_dir", tmp_path / "no")
    assert not list(tmp_path.glob("no/*.tif"))


def test_the_shipped_weights_beat_bicubic_on_a_real_field(data_dir):
    high = open_slide(data_dir / "monuseg/images/TCGA-21-5786-01Z-00-DX1.jpg").read((0, 0), (512, 512))
    low, model = reduced(high), load_model("msr", "cpu")
    for scale, real in ((2, reduced(high, 4)), (8, high)):
        bicubic = F.interpolate(torch.from_numpy(low)[None].float(), scale_factor=scale, mode="bicubic")[0].numpy()
        ours, theirs = (np.square(x - real.astype(float)).mean() for x in (model.predict(low, 2, scale=scale), bicubic))
        assert 10 * np.log10(theirs / ours) > 1
