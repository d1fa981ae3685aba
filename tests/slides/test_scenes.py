"""Scenes, planes and tiles, in each format that can hold several."""

import json
import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import liffile
import numpy as np
import pytest
import tifffile
import zarr
from pylibCZIrw import czi

from monai_vstain.data import list_inputs
from monai_vstain.slides import open_slide, thumbnail
from monai_vstain.utils import InputError
from tests.helpers import fails, vstain

RANDOM = np.random.default_rng(0)
SCENES = [RANDOM.integers(0, 60000, (2, 3, 2, *shape), np.uint16) for shape in ((40, 50), (33, 21))]  # T, Z, C, Y, X
NAMES = ["DAPI", "TRITC"]
SIZE = {"PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}


def save_ome(path, scenes):
    with tifffile.TiffWriter(path, ome=True) as writer:
        for scene in scenes:
            metadata = {"axes": "TZCYX", "Name": "Jane Doe", "Channel": {"Name": NAMES}, **SIZE}
            writer.write(scene, photometric="minisblack", metadata=metadata, compression="zlib")


def save_czi(path, scenes):
    with czi.create_czi(str(path)) as writer:
        for number, scene in enumerate(scenes):
            for t, z, c in np.ndindex(scene.shape[:3]):
                for left in (0, 16):  # A mosaic of two tiles.
                    tile = scene[t, z, c, :, left : 16 if not left else None, None].copy()
                    writer.write(tile, (100 * number - 7 + left, 9), {"T": t, "Z": z, "C": c}, scene=number)
        writer.write_metadata(channel_names=dict(enumerate(NAMES)), scale_x=0.25e-6, scale_y=0.5e-6)


def save_lif(path, scenes, third="3"):
    def text(content):
        return struct.pack("<BI", 0x2A, len(content)) + content.encode("utf-16-le")

    elements, blocks = "", b""
    for number, scene in enumerate(scenes):
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
            f'Max="1" Unit="" LUTName="Gray" IsLUTInverted="0" BitInc="0" BytesInc="{c * scene.strides[2]}">'
            f"<ChannelProperty><Key>DyeName</Key><Value>Leica/{name}</Value></ChannelProperty></ChannelDescription>"
            for c, name in enumerate(NAMES)
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{key}" NumberOfElements="{scene.shape[axis]}" Origin="0" Unit="m" '
            f'Length="{(scene.shape[axis] - 1) * step}" BitInc="0" BytesInc="{scene.strides[axis]}"/>'
            for key, axis, step in (("1", 4, 0.25e-6), ("2", 3, 0.5e-6), (third, 1, 1e-6), ("4", 0, 1))
        )
        elements += (
            f'<Element Name="Jane Doe {number}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{scene.nbytes}" MemoryBlockID="MemBlock_{number}"/></Element>'
        )
        head = struct.pack("<BQ", 0x2A, scene.nbytes) + text(f"MemBlock_{number}")
        blocks += struct.pack("<II", 0x70, len(head)) + head + scene.tobytes()
    head = text(
        f'<LMSDataContainerHeader Version="2"><Element Name="p"><Children>{elements}</Children></Element>'
        "</LMSDataContainerHeader>"
    )
    path.write_bytes(struct.pack("<II", 0x70, len(head)) + head + blocks)


def save_zarr(path, scenes):
    """Version 0.4, or 0.5 for a name that starts with v5."""
    new = path.name.startswith("v5")
    wrap = (lambda facts: {"ome": facts}) if new else dict
    root = zarr.open_group(path, mode="w", zarr_format=2 + new, attributes=wrap({"bioformats2raw.layout": 3}))
    axes = [{"name": "t", "type": "time"}, {"name": "z", "type": "space"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, 500, 250]}]}
    facts = {"multiscales": [{"axes": axes, "datasets": [level]}], "omero": {"channels": [{"label": n} for n in NAMES]}}
    for number, scene in enumerate(scenes):
        root.create_group(str(number), attributes=wrap(facts)).create_array("0", data=scene, chunks=(1, 2, 1, 32, 32))


WRITERS = {"a.ome.tif": save_ome, "a.czi": save_czi, "a.lif": save_lif, "a.ome.zarr": save_zarr, "v5.zarr": save_zarr}


@pytest.fixture(params=WRITERS, scope="module")
def stack(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / request.param
    WRITERS[request.param](path, SCENES)
    return path


def test_nothing_is_reduced_to_its_first(stack):
    for chosen, cause in (
        ("", "2 scenes; .*::scene=N"),
        ("::scene=2", "none is '2'"),
        ("::scene=1::z=0", "2 time points; .*::t=N"),
        ("::scene=1::t=0", "3 z-planes; .*::z=max"),
        ("::scene=1::t=0::z=0::zz=1", "no 'zz' to choose"),
        ("::scene=1::t=0::z=0::z=1", "twice"),
    ):
        with pytest.raises(InputError, match=cause) as refusal:
            open_slide(f"{stack}{chosen}")
        assert "Jane" not in str(refusal.value)


def test_the_chosen_plane_comes_with_its_names_and_pixel_size(stack):
    digests = set()
    for scene, t, z in ((0, 0, 2), (1, 0, 2), (1, 1, 1)):
        slide = pickle.loads(pickle.dumps(open_slide(f"{stack}::scene={scene}::t={t}::Z={z}")))
        np.testing.assert_array_equal(slide.read(), SCENES[scene][t, z])
        np.testing.assert_array_equal(slide.read((5, 11), (20, 9)), SCENES[scene][t, z, :, 5:25, 11:20])
        assert (slide.channel_names, slide.mpp) == (tuple(NAMES), pytest.approx((0.5, 0.25)))
        digests.add(slide.digest())
    assert len(digests) == 3


def test_projection_and_channels_by_name(stack):
    slide = open_slide(f"{stack}::scene=0::t=1::z=max", 0.3, ["tritc", "DAPI"])
    np.testing.assert_array_equal(slide.read(), SCENES[0][1].max(axis=0)[::-1])


def test_each_scene_is_an_input_of_its_own(stack):
    stem = stack.name.partition(".")[0]
    for source in (stack, stack.parent):
        items = list_inputs(f"{source}::scene=each::t=each::z=max")
        assert [item.name for item in items] == [f"{stem}_scene{s}_t{t}_zmax" for s in (0, 1) for t in (0, 1)]
        np.testing.assert_array_equal(open_slide(items[2].paths).read(), SCENES[1][0].max(axis=0))


def _total(slide):
    return [int(slide.read((row, 0), (1, 50)).sum()) for row in range(40)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_share_it(stack):
    slide, expected = open_slide(f"{stack}::scene=0::t=0::z=0"), SCENES[0][0, 0].sum(axis=(0, 2)).tolist()
    assert _total(slide) == expected
    for workers in (ThreadPoolExecutor, get_context("fork").Pool):
        with workers(2) as pool:
            assert list(pool.map(_total, [slide] * 2)) == [expected] * 2


@pytest.mark.parametrize("keep", [0.01, 0.9])
@pytest.mark.parametrize("name", ["a.czi", "a.lif"])
def test_a_cut_file_gets_one_line(tmp_path, name, keep):
    WRITERS[name](tmp_path / name, SCENES)
    os.truncate(tmp_path / name, int((tmp_path / name).stat().st_size * keep))
    with pytest.raises(InputError, match=rf"^\S*{name}: is truncated[^\n]*$"):
        open_slide(f"{tmp_path / name}::scene=1::t=0::z=0").read()


def test_unstitched_tiles(tmp_path):
    save_lif(tmp_path / "a.lif", [SCENES[0][:1]], third="10")
    with pytest.raises(InputError, match=r"3 unstitched tiles; .*stitch them"):
        open_slide(tmp_path / "a.lif")
    np.testing.assert_array_equal(open_slide(f"{tmp_path}/a.lif::tile=2").read(), SCENES[0][0, 2])


def test_the_fields_of_a_plate_are_scenes(tmp_path):
    save_zarr(tmp_path / "plate.zarr/B/3", SCENES)
    zarr.open_group(tmp_path / "plate.zarr/B/3").attrs["well"] = {"images": [{"path": "0"}, {"path": "1"}]}
    zarr.open_group(tmp_path / "plate.zarr", zarr_format=2, attributes={"plate": {"wells": [{"path": "B/3"}]}})
    field = open_slide(f"{tmp_path}/plate.zarr::scene=B-3-1::t=0::z=1")
    np.testing.assert_array_equal(field.read(), SCENES[1][0, 1])


def test_colour_czi_is_rgb_with_white_gaps(tmp_path):
    with czi.create_czi(str(tmp_path / "a.czi")) as writer:
        for left in (0, 20):
            writer.write(np.full((8, 8, 3), (10, 20, 200), np.uint8), (left, 0))
    assert open_slide(tmp_path / "a.czi").read()[:, 0, [0, 10]].T.tolist() == [[200, 20, 10], [255, 255, 255]]


def test_slices_and_plain_pages(tmp_path):
    planes = RANDOM.integers(-99, 99, (20, 12, 14), np.int16)
    tifffile.imwrite(tmp_path / "pages.tif", planes)
    with pytest.raises(InputError, match="20 z-planes"):
        open_slide(tmp_path / "pages.tif")
    np.testing.assert_array_equal(open_slide(f"{tmp_path}/pages.tif::z=max").read()[0], np.abs(planes).max(axis=0))
    labels = {"axes": "ZYX", "Labels": ["DAPI", "doe_jane.tif"]}
    tifffile.imwrite(tmp_path / "ij.tif", SCENES[0][0, 0], imagej=True, metadata=labels)
    slide = open_slide(f"{tmp_path}/ij.tif::z=channels")
    np.testing.assert_array_equal(slide.read(), SCENES[0][0, 0])
    assert slide.channel_names == ("DAPI", "")


def test_a_preview_is_no_scene_but_another_image_is(tmp_path):
    for name, other in (("preview.tif", (8, 10)), ("two.tif", (38, 20))):
        with tifffile.TiffWriter(tmp_path / name) as writer:
            writer.write(np.ones((40, 50), np.uint8))
            writer.write(np.zeros(other, np.uint8))
    assert open_slide(tmp_path / "preview.tif").shape == (40, 50)
    with pytest.raises(InputError, match="2 scenes"):
        open_slide(tmp_path / "two.tif")


def test_a_label_or_macro_image_cannot_be_read(tmp_path, capsys):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for name, side in (("macro image", 90), ("Label-free", 30), ("label", 40), ("MAP2", 20)):
            writer.write(np.zeros((side, side), np.uint8), metadata={"Name": name})
    assert [open_slide(f"{tmp_path}/a.ome.tif::scene={name}").shape for name in (0, "map2")] == [(30, 30), (20, 20)]
    for name in ("label", "2"):
        with pytest.raises(InputError, match="holds 2 scenes, and none is"):
            open_slide(f"{tmp_path}/a.ome.tif::scene={name}")
    assert fails("info", tmp_path / "a.ome.tif").endswith("They are 0 'Label-free', 1 'MAP2'.")
    vstain("info", f"{tmp_path}/a.ome.tif::scene=1", "--json")
    assert json.loads(capsys.readouterr().out)["width"] == 20


def test_a_vendor_z_stack_is_refused(tmp_path):
    options = {"tile": (16, 16), "photometric": "rgb", "description": "Aperio Image Library", "metadata": None}
    tifffile.imwrite(tmp_path / "a.svs", np.zeros((3, 32, 32, 3), np.uint8), volumetric=True, **options)
    with pytest.raises(InputError, match="3 z-planes, of which OpenSlide reads only one"):
        open_slide(tmp_path / "a.svs")


def test_every_real_file_reads_or_says_how(data_dir):
    refused = {}
    for item in (folder := data_dir / "slide_formats").joinpath("manifest.csv").read_text().splitlines()[1:]:
        try:
            assert thumbnail(open_slide(folder / item.split(",")[0]), 64).any()
        except InputError as error:
            refused[item.split(",")[1]] = str(error)
    assert sorted(refused) == ["czi", "dicom", "lif"]
    assert "3 scenes" in refused["czi"]
    assert "3 scenes" in refused["lif"]
    assert "export it as OME-TIFF" in refused["dicom"]
    assert [item.name for item in list_inputs(folder / "dicom/boxes")] == ["boxes_0"]


def test_real_files_agree_with_their_copies_in_other_formats(data_dir):
    folder = data_dir / "slide_formats"
    copy = tifffile.imread(folder / "ome_tiff/FOV7_HV110_P0500510000.ome.tiff")
    np.testing.assert_array_equal(open_slide(folder / "czi/FOV7_HV110_P0500510000.czi").read()[0], copy)
    ours, svs = (open_slide(folder / n) for n in ("ome_zarr/CMU-1-Small-Region.ome.zarr", "svs/CMU-1-Small-Region.svs"))
    assert (ours.shape, ours.mpp, ours.rgb) == (svs.shape, svs.mpp, True)
    assert np.abs(ours.read((900, 900), (300, 300)).astype(int) - svs.read((900, 900), (300, 300))).mean() < 1
    path = folder / "lif/LeicaLASX_wavelength-sweep_example.lif"
    sweep = open_slide(f"{path}::scene=x_y_z_t_lambdaEmi::t=1::z=4")
    np.testing.assert_array_equal(sweep.read(), liffile.imread(path, 2)[1, :, 4])
    assert (sweep.channel_names[:2], sweep.mpp) == (("550 nm", "555 nm"), pytest.approx((0.1048, 0.1048), abs=1e-4))
    mosaic = open_slide(f"{folder}/czi/S3_1Pos_2Mosaic_T1_Z1_CH1.czi::scene=TR2")
    assert (mosaic.shape, mosaic.channel_names, mosaic.mpp) == ((237, 352), ("DAPI",), pytest.approx((1.6, 1.6)))
