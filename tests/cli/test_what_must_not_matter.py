"""Real fields give the same tissue, nuclei and verdict however they are stored and whatever surrounds them."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from monai_vstain import load_model
from monai_vstain.slides import ArraySlide, open_slide, survey_slide
from tests.helpers import save_scan, scattered, stain, texture, vstain

MPP, TILE = 0.5, 64


def write(path, pixels, **options):
    resolution = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "CENTIMETER"}
    colour = {"photometric": "rgb" if len(pixels) == 3 else "minisblack"}
    tifffile.imwrite(path, pixels.transpose(1, 2, 0).squeeze(), **colour | resolution | options)
    return path


def in_margin(pixels, level, noise, random):
    before, after = random.integers(24, 90, (2, 2))
    shape = len(pixels), *(before + pixels.shape[1:] + after)
    whole = np.rint(random.normal(np.reshape(level, (-1, 1, 1)), noise, shape)).clip(0, 255).astype(np.uint8)
    whole[:, before[0] : -after[0], before[1] : -after[1]] = pixels
    return whole


def among_unwritten_tiles(path, pixels):
    write(path, np.pad(pixels, [(0, 0), (TILE, TILE), (TILE, TILE)]), tile=(TILE, TILE))
    written = np.pad(np.ones(np.floor_divide(pixels.shape[1:], TILE), int), 1).ravel()
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in (file.pages[0].tags[name] for name in ("TileOffsets", "TileByteCounts")):
            tag.overwrite((tag.value * written).tolist())
    return path


def versions(pixels, folder, random):
    """The same 8-bit RGB field in files of many kinds; the plain one first."""
    survey = survey_slide(open_slide(plain := write(folder / "plain.tif", pixels)))
    bright = survey.kind == "brightfield"
    glass = survey.white * 255 if bright else survey.tissue.glass
    bits, (y, x) = random.choice([10, 12, 14, 16]), random.integers(20, 200, 2)
    specked = np.rint(pixels / 255 * 4095).astype(np.uint16)
    specked[:, y : y + 8, x : x + 8] = 65535
    Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / "container.png")
    planes = {"metadata": {"axes": "CYX"}, "photometric": "minisblack", "ome": True}
    tifffile.imwrite(folder / "planes.ome.tif", pixels, **planes)
    return [
        plain,
        write(folder / "bits.tif", np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)),
        write(folder / "floats.tif", (pixels / 255).astype(np.float32)),
        folder / "planes.ome.tif",
        folder / "container.png",
        write(folder / "glass.tif", in_margin(pixels, glass, 1.0 * bright, random)),
        write(folder / "black.tif", in_margin(pixels, 0, 0, random)),
        among_unwritten_tiles(folder / "unwritten.tif", pixels),
        write(folder / "speck.tif", specked),
        write(folder / "turned.tif", np.rot90(pixels, 1, (1, 2)), extratags=[(274, "H", 1, 6, True)]),
    ]


def measured(path, model):
    model.predict_slide(path, path.parent / "out" / f"{path.name}.nuclei.geojson", mpp=MPP)
    summary = json.loads((path.parent / "out" / f"{path.name}.nuclei.json").read_text())
    count, density = (summary["morphometry"][name] for name in ("count", "density_per_mm2"))
    return summary["kind"], count, count / density


def assert_alike(paths, kind):
    model = load_model("nuclei", "cpu")
    found = {path.name: measured(path, model) for path in paths}
    _, count, area = found["plain.tif"]
    assert count > 100
    expected = kind, pytest.approx(count, rel=0.02), pytest.approx(area, rel=0.02)
    assert {name: values for name, values in found.items() if values != expected} == {}, found["plain.tif"]


@pytest.mark.parametrize("seed", range(2))
def test_he(data_dir, tmp_path, seed):
    random = np.random.default_rng(seed)
    with open_slide(random.choice(sorted(data_dir.glob("monuseg/images/*")))) as slide:
        pixels = np.asarray(Image.fromarray(slide.read().transpose(1, 2, 0)).reduce(2)).transpose(2, 0, 1)
    assert_alike(paths := versions(pixels[:, :448, :448], tmp_path, random), "real")
    vstain("qc", tmp_path, "--mpp", MPP, "--output_dir", tmp_path / "qc")
    shares = json.loads((tmp_path / "qc/qc.json").read_text())["poorly_stained_share"]
    assert list(shares.values()) == [pytest.approx(shares["plain"], abs=0.02)] * len(paths)


def test_false_colour_dapi(data_dir, tmp_path):
    with open_slide(data_dir / "slide_formats/czi/DAPI_GFP.czi") as slide:
        dapi = slide.read((0, 0), (448, 448))[:1]
    assert_alike(versions(np.concatenate([dapi * 0, dapi * 0, dapi]), tmp_path, np.random.default_rng(0)), "label-free")


def test_real_glass_and_ink_on_it_have_no_nuclei(data_dir):
    model, tiles = load_model("nuclei", "cpu"), data_dir / "artefact_tiles/tiles"
    for name in ("20_15.png", "20_25.png", "3.jpeg", "6.jpeg", "7.jpeg", "107.jpeg", "101.jpeg"):
        assert model.predict(open_slide(tiles / name).read(), MPP).max() == 0, name


def test_nuclei_and_regions_keep_their_places_within_a_margin(tmp_path):
    model, pixels = load_model("nuclei", "cpu"), np.rint(stain((160, 192)) * 255).astype(np.uint8)
    padded, square = (
        np.pad(pixels, [(0, 0), (37, 20), (50, 31)]),
        np.array([[0, 0], [99, 0], [99, 99], [0, 99], [0, 0]]),
    )
    labels = np.pad(model.predict(pixels, MPP), [(37, 20), (50, 31)])
    np.testing.assert_array_equal(model.predict(padded, MPP), labels)
    np.testing.assert_array_equal(
        model.predict_region(ArraySlide(padded), (10, 20), (80, 90), MPP) > 0, labels[10:90, 20:110] > 0
    )
    centres, outlines = [], []
    for name, own, corner in (("plain", pixels, (0, 0)), ("padded", padded, (50, 37))):
        regions = tmp_path / f"{name}.geojson"
        regions.write_text(json.dumps({"type": "Polygon", "coordinates": [(square + corner).tolist()]}))
        path = model.predict_slide(
            write(tmp_path / f"{name}.tif", own), tmp_path / f"{name}.nuclei.geojson", regions=regions
        )
        centres.append(np.loadtxt(path.with_suffix(".csv"), delimiter=",", skiprows=1)[:, 1:3] - corner)
        outlines.append(np.subtract(json.loads(path.read_text())["features"][0]["geometry"]["coordinates"], corner))
    assert 1 < len(centres[0]) < labels.max()
    np.testing.assert_allclose(*centres, atol=0.01)
    np.testing.assert_allclose(*outlines, atol=0.01)


def test_the_density_of_a_nuclear_dye_is_over_the_tissue_of_all_channels(tmp_path):
    nuclei, random = scattered((256, 256), pitch=64) > 0, np.random.default_rng(0)
    stroma = 1500 + 300 * texture(nuclei.shape, 2)
    pixels = random.normal(400 + np.stack([3000 * ndimage.gaussian_filter(1.0 * nuclei, 1), stroma]), 10)
    scan = save_scan(tmp_path / "a.ome.tif", pixels.astype(np.uint16))
    vstain("infer", "nuclei", "--input", scan, "--channels", "DAPI", "--output_dir", tmp_path)
    found = json.loads((tmp_path / "a.nuclei.json").read_text())["morphometry"]
    assert found["density_per_mm2"] == pytest.approx(16 / 0.128**2, rel=0.02)
