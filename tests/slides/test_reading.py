import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import imagecodecs
import numpy as np
import pytest
import tifffile
from monai.data import PatchWSIDataset
from monai.transforms import LoadImage
from PIL import Image

from monai_vstain.slides import (
    ArraySlide,
    ResampledSlide,
    SlideReader,
    at_pixel_size,
    images_in,
    match_channels,
    open_slide,
)
from monai_vstain.utils import InputError
from tests.helpers import save_scan, texture

VALUES = np.resize(np.array([0, 255, 256, 4095, 40000, 65535, 7], np.uint16), (2, 150, 170))
GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"tile": (64, 48)},
        {"tile": (64, 64), "compression": "zlib", "predictor": True, "bigtiff": True},
        {"rowsperstrip": 7, "compression": "lzw", "byteorder": ">"},
        {"rowsperstrip": 150, "compression": "zstd"},
    ],
)
@pytest.mark.parametrize("layout", ["ome", "planar", "interleaved", "pages"])
def test_16_bit_values_come_exactly_and_channel_first(tmp_path, layout, options):
    path = tmp_path / "a.tif"
    if layout == "ome":
        save_scan(path, VALUES, **options)
    elif layout == "interleaved":
        tifffile.imwrite(path, VALUES.transpose(1, 2, 0), planarconfig="contig", **GREY, **options)
    else:
        tifffile.imwrite(path, VALUES, planarconfig="separate" if layout == "planar" else None, **GREY, **options)
    slide = open_slide(path)
    assert slide.read().dtype == np.uint16
    np.testing.assert_array_equal(slide.read(), VALUES)
    np.testing.assert_array_equal(slide.read((61, 45), (70, 99)), VALUES[:, 61:131, 45:144])
    assert slide.channel_names == (("DAPI", "TRITC") if layout == "ome" else ("", ""))


def test_channels_last_as_tifffile_saves_them_by_default(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VALUES.transpose(1, 2, 0))
    np.testing.assert_array_equal(open_slide(tmp_path / "a.tif").read((3, 5), (20, 30)), VALUES[:, 3:23, 5:35])


def test_imagej_with_one_directory_for_all_planes(tmp_path):
    metadata = {"axes": "CYX", "unit": "um", "Labels": ["DAPI", "TRITC"]}
    tifffile.imwrite(tmp_path / "a.tif", VALUES, imagej=True, truncate=True, resolution=(4, 2), metadata=metadata)
    slide = open_slide(tmp_path / "a.tif")
    np.testing.assert_array_equal(slide.read(), VALUES)
    assert (slide.mpp, slide.channel_names) == ((0.5, 0.25), ("DAPI", "TRITC"))


def test_wide_compressed_strips_are_decoded_once(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 9999, (40, 5000), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression="zlib", rowsperstrip=16, byteorder=">")
    slide = open_slide(tmp_path / "a.tif")
    slide.read((0, 0), (1, 1))
    (tmp_path / "a.tif").unlink()
    np.testing.assert_array_equal(slide.read((10, 4000), (30, 900))[0], pixels[10:, 4000:4900])


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_png_keeps_its_bits(tmp_path, channels):
    pixels = np.resize(VALUES, (channels, 20, 30))
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels.transpose(1, 2, 0).squeeze().copy()))
    np.testing.assert_array_equal(open_slide(tmp_path / "a.png").read(), pixels)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparency_and_the_outside_are_white_in_colour(tmp_path, name):
    rgba = np.zeros((40, 40, 4), np.uint8)
    rgba[:, 20:], rgba[0, 39, 3] = (100, 100, 100, 255), 51
    Image.fromarray(rgba).save(tmp_path / name)
    assert (
        open_slide(tmp_path / name).read((0, 19), (1, 22))[:, 0, [0, 1, 20, 21]].tolist() == [[255, 100, 224, 255]] * 3
    )


def test_the_outside_and_nan_are_zero_in_fluorescence(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[1.5, np.nan]], np.float32))
    assert open_slide(tmp_path / "a.tif").read((-1, -1), (2, 3)).tolist() == [[[0, 0, 0], [0, 1.5, 0]]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_fourth_channel_tagged_as_alpha_stays_a_channel(tmp_path, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 30, 4)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(open_slide(tmp_path / "a.tif").read(), pixels.transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_palettes_are_applied(tmp_path, name):
    image = Image.fromarray(np.resize(np.uint8([0, 1]), (20, 20)))
    image.putpalette([10, 20, 30, 200, 100, 0])
    image.save(tmp_path / name)
    assert open_slide(tmp_path / name).read((0, 0), (1, 2))[:, 0].T.tolist() == [[10, 20, 30], [200, 100, 0]]


def test_white_is_zero_is_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 4), 55, np.uint8), photometric="miniswhite")
    assert (open_slide(tmp_path / "a.tif").read() == 200).all()


@pytest.mark.parametrize(
    ("options", "mpp"),
    [
        ({"resolution": [(40000, 1)] * 2, "resolutionunit": "CENTIMETER"}, 0.25),
        ({"resolution": [(4000000, 100)] * 2, "resolutionunit": "CENTIMETER"}, 0.25),
        ({"resolution": (101600, 101600), "resolutionunit": "INCH"}, 0.25),
        (
            {"ome": True, "metadata": {f"PhysicalSize{a}{u}": v for a in "XY" for u, v in (("", 250), ("Unit", "nm"))}},
            0.25,
        ),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
        ({}, None),
    ],
)
def test_pixel_size(tmp_path, options, mpp):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[0], **options)
    assert open_slide(tmp_path / "a.tif").mpp == (mpp and pytest.approx((mpp, mpp)))


@pytest.mark.parametrize("keep", [0, 0.02, 0.3, 0.52, 0.9])
@pytest.mark.parametrize("kind", ["ome", "pages", "raw", "jpeg tiles", "png", "jpg"])
def test_a_cut_file_is_never_read_as_whole(tmp_path, kind, keep):
    pixels = np.random.default_rng(0).integers(0, 255, (4, 128, 128), np.uint8)
    path = tmp_path / f"cut.{kind if kind in ('png', 'jpg') else 'tif'}"
    if kind == "ome":
        save_scan(path, pixels, names=None, compression="zlib")
    elif kind in ("pages", "raw"):
        tifffile.imwrite(path, pixels, metadata=None, compression="zlib" if kind == "pages" else None, **GREY)
    elif kind == "jpeg tiles":
        tifffile.imwrite(path, pixels[:3].transpose(1, 2, 0), tile=(64, 64), compression="jpeg")
    else:
        Image.fromarray(pixels[0]).save(path)
    os.truncate(path, int(path.stat().st_size * keep))
    with pytest.raises(InputError, match=r"^\S*cut\.\w+: [^\n]*(truncated|missing)[^\n]*$"):
        open_slide(path).read()


def test_one_ome_file_per_channel_and_a_missing_one(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in (0, 1)
    )
    for c in (0, 1):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{c}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="170" SizeY="150" '
            f'SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"c{c}.ome.tif", VALUES[c], description=xml, metadata=None)
    np.testing.assert_array_equal(open_slide(tmp_path / "c0.ome.tif").read(), VALUES)
    assert images_in(tmp_path) == [tmp_path / "c0.ome.tif"]
    (tmp_path / "c1.ome.tif").unlink()
    with pytest.raises(InputError, match="channels are missing"):
        open_slide(tmp_path / "c0.ome.tif")


def test_stacks_and_scenes_are_not_reduced_to_their_first(tmp_path):
    tifffile.imwrite(tmp_path / "z.ome.tif", VALUES, metadata={"axes": "ZYX"})
    with tifffile.TiffWriter(tmp_path / "scenes.ome.tif") as writer:
        writer.write(VALUES[0])
        writer.write(VALUES[1, :99])
    for name, cause in (("z.ome.tif", "2 z-planes"), ("scenes.ome.tif", "2 scenes")):
        with pytest.raises(InputError, match=cause):
            open_slide(tmp_path / name)


def test_files_join_as_channels(tmp_path):
    Image.fromarray(np.full((9, 9), 7, np.uint8)).save(tmp_path / "grey.png")
    Image.fromarray(np.full((9, 9, 3), (0, 90, 0), np.uint8)).save(tmp_path / "green.png")
    Image.fromarray(np.zeros((9, 8), np.uint8)).save(tmp_path / "small.png")
    assert open_slide(f"{tmp_path}/grey.png|{tmp_path}/green.png").read()[:, 0, 0].tolist() == [7, 90]
    with pytest.raises(InputError, match="one size"):
        open_slide([tmp_path / "grey.png", tmp_path / "small.png"])


def test_channels_match_by_name(tmp_path):
    slide = open_slide(save_scan(tmp_path / "a.ome.tif", VALUES))
    np.testing.assert_array_equal(match_channels(slide, ["tritc", "DAPI"], "the model").read(), VALUES[::-1])
    assert match_channels(slide, ["", ""], "the model") is slide
    with pytest.raises(InputError, match=r"has 2 channels \(DAPI, TRITC\), but the model has 2 channels \(Cy5, DAPI\)"):
        match_channels(slide, ["Cy5", "DAPI"], "the model")


@pytest.mark.parametrize("names", [("FITC", "Cy5"), ("DAPI", "Cy5"), ("", "Cy5")])
def test_other_channel_names_are_refused_until_the_user_says_which_is_which(tmp_path, names):
    path = save_scan(tmp_path / "a.ome.tif", VALUES, names=names)
    with pytest.raises(InputError, match="which is which by --channels"):
        match_channels(open_slide(path), ["DAPI", "TRITC"], "the model")
    told = open_slide(open_slide(path, channels=[1, 0]), mpp=0.5)
    np.testing.assert_array_equal(match_channels(told, ["DAPI", "TRITC"], "the model").read(), VALUES[::-1])
    unnamed = open_slide(save_scan(path, VALUES, names=None))
    assert match_channels(unnamed, ["DAPI", "TRITC"], "the model") is unnamed


def _tile_numbers(slide):
    return [int(slide.read((n // 8 * 32, n % 8 * 32), (32, 32)).mean()) for n in list(range(64)) * 3]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn", "threads"])
def test_workers_share_a_slide_and_no_file_stays_open(tmp_path, start):
    tiles = np.kron(np.arange(64, dtype=np.uint16).reshape(8, 8), np.ones((32, 32), np.uint16))
    tifffile.imwrite(tmp_path / "a.tif", tiles, tile=(32, 32), compression="zlib")
    before, slide = len(os.listdir("/dev/fd")), open_slide(tmp_path / "a.tif")
    assert _tile_numbers(slide) == list(range(64)) * 3
    assert len(os.listdir("/dev/fd")) <= before
    with ThreadPoolExecutor(2) if start == "threads" else get_context(start).Pool(2) as pool:
        assert list(pool.map(_tile_numbers, [slide] * 2)) == [list(range(64)) * 3] * 2


@pytest.mark.parametrize("shape", [(41, 57), (150, 170), (280, 300)])
def test_resampling_agrees_with_pillow_for_any_region(shape):
    pixels = texture((150, 170), 2)
    resampled = ResampledSlide(ArraySlide(pixels), shape)
    expected = np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling.BILINEAR))
    np.testing.assert_allclose(resampled.read()[0, 2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-4)
    np.testing.assert_array_equal(resampled.read((11, 13), (20, 30)), resampled.read()[:, 11:31, 13:43])


def test_pixel_size_rules():
    assert at_pixel_size(ArraySlide(VALUES, (0.52, 0.48)), 0.5).shape == (150, 170)
    assert at_pixel_size(ArraySlide(VALUES, (0.25, 1.0)), 0.5).shape == (75, 340)
    for mpp, cause in (((1.1, 1.1), "twice as coarse"), (None, "--mpp")):
        with pytest.raises(InputError, match=cause):
            at_pixel_size(ArraySlide(VALUES, mpp), 0.5)


def test_monai_loads_through_our_reader(tmp_path):
    path = str(save_scan(tmp_path / "a.ome.tif", VALUES, tile=(64, 64)))
    np.testing.assert_array_equal(LoadImage(reader=SlideReader(), image_only=True)(path), VALUES)
    sample = {"image": path, "location": (100, 150), "size": (40, 40), "level": 0}
    patch = PatchWSIDataset([sample], reader=SlideReader(), center_location=False, include_label=False)[0]["image"]
    np.testing.assert_array_equal(patch[:, :, :20], VALUES[:, 100:140, 150:])
    with pytest.raises(TypeError, match="Cannot cast"):
        SlideReader(dtype=np.uint8).get_data(SlideReader().read(path))


@pytest.mark.parametrize(
    ("name", "shape", "names"),
    [
        ("svs/CMU-1-Small-Region.svs", (3, 2967, 2220), None),
        ("svs/tcga-cr-7395-01a-01-ts1.svs", (3, 3567, 4443), None),
        ("ndpi/test3-DAPI-2-(387).ndpi", (3, 4864, 3968), None),
        ("qptiff/small_vectra.qptiff", (3, 1440, 1920), "DAPI"),
        ("ome_tiff/multi-channel.ome.tif", (3, 167, 439), None),
        ("ome_tiff/FOV7_HV110_P0500510000.ome.tiff", (1, 512, 512), None),
        ("tiff/boxes.tiff", (3, 250, 300), None),
    ],
)
def test_real_files_agree_with_tifffile(data_dir, name, shape, names):
    path = data_dir / "slide_formats" / name
    slide = pickle.loads(pickle.dumps(open_slide(path)))
    assert (slide.channels, *slide.shape) == shape
    assert names is None or slide.channel_names[0] == names
    expected = tifffile.imread(path)
    expected = expected.transpose(2, 0, 1) if expected.shape[-1] == 3 else expected.reshape(shape)
    top, left = shape[1] // 2 - 60, shape[2] // 2 - 60
    difference = slide.read((top, left), (120, 120)).astype(float) - expected[:, top : top + 120, left : left + 120]
    assert np.abs(difference).mean() <= (3 if "OpenSlide" in slide.format else 0)


def test_a_cut_vendor_slide_is_refused_on_opening(data_dir, tmp_path):
    (tmp_path / "cut.svs").write_bytes((data_dir / "slide_formats/svs/CMU-1-Small-Region.svs").read_bytes()[:1_000_000])
    with pytest.raises(InputError, match="truncated"):
        open_slide(tmp_path / "cut.svs")
