import json

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from monai_vstain import load_model
from monai_vstain.inferers import SlideInferer
from monai_vstain.networks import BeerLambert
from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.transforms import BeerLambertStain, BeerLambertStaind
from tests.helpers import fails, painted, save_scan, save_stain, scattered, texture, vstain

SHAPE, GLASS = (192, 384), (246, 244, 247)
NUCLEI = (scattered(SHAPE) > 0) & (np.arange(SHAPE[1]) < 180)
TISSUE = np.broadcast_to(np.arange(SHAPE[1]) < 192, SHAPE)
CORES, BETWEEN = ndimage.binary_erosion(NUCLEI), ndimage.binary_erosion(TISSUE & ~NUCLEI, iterations=3)


def fluorescence():
    """Cytoplasm, nuclei and an empty channel over a camera's offset and noise, with glass on the right."""
    signal = [TISSUE * (900 + 150 * texture(SHAPE, 2)), NUCLEI * (3000 + 200 * texture(SHAPE, 1, 1)), np.zeros(SHAPE)]
    return np.random.default_rng(0).normal(np.add(signal, 200), 8).astype(np.uint16)


def recoloured(pixels, tile_size=1024, **options):
    return load_model("beer_lambert", "cpu", SlideInferer(tile_size)).with_options(**options).predict(pixels)


def assert_looks_like_he(rgb):
    nuclei, cytoplasm = (np.median(rgb[:, part], axis=1) for part in (CORES, BETWEEN))
    assert nuclei[2] > nuclei[0] > nuclei[1]
    assert cytoplasm[0] > cytoplasm[2] > cytoplasm[1]
    assert cytoplasm[0] > 190 > 140 > nuclei[0]
    assert (rgb[:, :, 330:].T == GLASS).all()


def test_the_dyes_follow_the_law():
    signals = torch.tensor([0.5, 0.35]).view(1, 2, 1, 1)  # Half of each dye.
    expected = (
        np.array(GLASS) / 255 * np.exp(-0.5 * np.array([1.35, 1.7, 0.75]) - 3 * 0.5 * np.array([0.13, 0.95, 0.48]))
    )
    np.testing.assert_allclose(BeerLambert(eosin=3)(signals).flatten(), expected, rtol=1e-5)


def test_it_looks_like_he_at_any_bit_depth_and_beside_a_speck():
    pixels = fluorescence()
    plain = recoloured(pixels, nuclear=1)
    assert_looks_like_he(plain)
    specked = pixels.copy()
    specked[:, 4:20, 4:20] = 60000
    for other in (pixels * 16, np.rint(pixels / 16).astype(np.uint8), pixels.astype(np.float32) / 65535, specked):
        assert np.abs(recoloured(other, nuclear=1).astype(int) - plain)[:, 24:].mean() < 1.5


def test_one_channel_with_bright_or_dark_nuclei():
    cytoplasm, nuclei, _ = fluorescence()
    assert_looks_like_he(recoloured(cytoplasm + nuclei))
    dark = np.where(NUCLEI, 350, cytoplasm).astype(np.uint16)
    assert_looks_like_he(whole := recoloured(dark, nuclei="dark"))
    assert np.abs(recoloured(dark, 64, nuclei="dark").astype(int) - whole).max() <= 1


def test_a_blank_field_stays_blank():
    assert (recoloured(fluorescence()[:, :, 200:], nuclear=1).T == GLASS).all()


def test_the_transform_gives_the_models_pixels_and_fitted_tiles_have_no_seams():
    pixels = fluorescence()
    whole = BeerLambertStaind("image", nuclear=1)({"image": MetaTensor(pixels.astype("f4"), meta={"mpp": 2})})["image"]
    assert whole.meta["mpp"] == 2
    assert np.abs(255 * whole.numpy() - recoloured(pixels, nuclear=1))[:, TISSUE].max() < 0.6
    tile = BeerLambertStain(nuclear=1).fit(ArraySlide(pixels))(pixels[:, 20:50, 170:300])
    np.testing.assert_allclose(tile, whole[:, 20:50, 170:300], atol=1e-5)


def test_the_command_takes_names_and_says_what_it_made(tmp_path):
    scan = save_scan(tmp_path / "a.ome.tif", fluorescence(), names=("FITC", "DAPI", "Cy5"))
    command = "infer", "beer_lambert", "--input", scan, "--output_dir", tmp_path / "out", "--compression", "deflate"
    assert "no single channel 'Hoechst'; choose --nuclear from 0 FITC, 1 DAPI, 2 Cy5" in fails(
        *command, "--nuclear", "Hoechst"
    )
    assert "choose --cytoplasm from" in fails(*command, "--cytoplasm", "FITC,7")
    vstain(*command)
    with open_slide(tmp_path / "out/a.stained.ome.tif") as stained:
        np.testing.assert_array_equal(stained.read(), recoloured(fluorescence(), nuclear=1))
        assert "a recolouring and no prediction" in stained.provenance["description"]
    assert "--overwrite" in fails(*command, "--eosin", 0)
    vstain(*command, "--eosin", 0, "--overwrite")
    assert np.median(open_slide(tmp_path / "out/a.stained.ome.tif").read()[:, BETWEEN]) > 235
    unnamed = save_scan(tmp_path / "b.ome.tif", fluorescence(), names=None)
    assert "--nuclear is missing" in fails("infer", "beer_lambert", "--input", unnamed, "--output_dir", tmp_path / "b")


def test_it_is_evaluated_like_a_model(tmp_path):
    save_scan(tmp_path / "a.ome.tif", fluorescence(), names=None)
    save_stain(tmp_path / "a.png", np.where(TISSUE, painted(NUCLEI), 0.96))
    (tmp_path / "pairs.csv").write_text("input,target,split\na.ome.tif,a.png,test\n")
    options = "--manifest", tmp_path / "pairs.csv", "--output_dir", tmp_path / "out", "--counter", "classical"
    vstain("evaluate", "beer_lambert", "--nuclear", 1, *options)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["metrics"]["psnr"] > 17


def test_real_immunofluorescence_resembles_its_he(data_dir):
    rows = [line.split(",") for line in (data_dir / "hemit_if_he/manifest.csv").read_text().splitlines()]
    rows = [dict(zip(rows[0], row, strict=True)) for row in rows if "val" in row][::4]
    pairs = [[open_slide(data_dir / "hemit_if_he" / row[name]).read() for name in ("input", "target")] for row in rows]
    greys = [(recoloured(scan, nuclear=0).mean(axis=0).ravel(), real.mean(axis=0).ravel()) for scan, real in pairs]
    assert np.mean([np.corrcoef(*pair)[0, 1] for pair in greys]) > 0.6
