"""DICOM, OME-Zarr and OME-TIFF of any channels, as independent readers and validators see them."""

import pickle
import shutil
import subprocess
from unittest import mock

import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
import zarr
from ome_zarr_models.v05.image import Image as OmeImage
from wsidicom import WsiDicom

from monai_vstain.slides import TILE_PX, PyramidWriter, images_in, open_slide, quadtree_order
from monai_vstain.utils import InputError
from tests.helpers import disk_full_at, stain

IMAGE = np.rint(stain((700, 1100)).transpose(1, 2, 0) * 255).astype(np.uint8)
IMAGE[512:, 512:1024] = 240
ABOUT = {"title": "Synthetic H&E", "synthetic": "true", "model": 'a\\b "µ"'}
MPP, LEVELS = (0.5, 0.25), [(700, 1100), (350, 550), (175, 275)]
NAMES = ("DAPI", "CD3 <α&β>", "", "panCK")  # noqa: RUF001


def write(path, image=IMAGE, stop=None, **options):
    with PyramidWriter(path, image.shape[:2], MPP, background=[240], provenance=ABOUT, **options) as writer:
        for count, (row, column) in enumerate(quadtree_order(2, 3)):
            if count == stop:
                return writer.checkpoint()
            tile = image[row * TILE_PX :, column * TILE_PX :][:TILE_PX, :TILE_PX]
            if not writer.has(row, column):
                writer.write(row, column, None if (tile == 240).all() else tile)
        writer.finish()
    return path


def channels(dtype):
    values = np.dstack([IMAGE, IMAGE[::-1, :, 0]]).astype(dtype)
    return values * 257 if dtype == "uint16" else values / 7 - 3 if dtype == "float32" else values


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(a, float) - b) ** 2), 1e-12))


@pytest.fixture(scope="module")
def dicoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dicom")
    grey = {"image": channels("uint16"), "channel_names": NAMES, "dtype": "uint16"}
    kinds = {"jpeg": {}, "deflate": {"compression": "deflate"}, "grey": grey}
    written = {name: write(folder / f"{name}.dcm", **options) for name, options in kinds.items()}
    with mock.patch("monai_vstain.slides.containers.dicom._MAX_PLAIN_FRAMES", 5):
        return written | {"large": write(folder / "large.dcm", compression="deflate")}


def test_lossless_colour_is_compressed_only_where_dicom_could_not_hold_it(dicoms):
    plain, large = (pydicom.dcmread(dicoms[kind] / "level0.dcm") for kind in ("deflate", "large"))
    np.testing.assert_array_equal(plain.pixel_array[1], IMAGE[:512, 512:1024])
    assert large.file_meta.TransferSyntaxUID == pydicom.uid.JPEG2000Lossless


@pytest.mark.parametrize(("kind", "least_db"), [("jpeg", 45), ("deflate", 160), ("large", 160)])
def test_openslide_and_wsidicom_see_what_the_tiff_shows(tmp_path, dicoms, kind, least_db):
    compression = "jpeg" if kind == "jpeg" else "deflate"
    tiff, folder = open_slide(write(tmp_path / "a.ome.tif", compression=compression)), dicoms[kind]
    ours, theirs = pickle.loads(pickle.dumps(open_slide(folder))), openslide.OpenSlide(folder / "level1.dcm")
    assert ours.levels == [size[::-1] for size in theirs.level_dimensions] == LEVELS
    assert (ours.mpp, ours.provenance, ours.files) == (MPP, ABOUT, (folder,))
    assert theirs.color_profile is not None
    with WsiDicom.open(folder) as slide:
        for level, size in enumerate(LEVELS):
            expected, mpp = tiff.read(level=level).transpose(1, 2, 0), slide.pyramid.levels[level].mpp
            assert psnr(slide.read_region((0, 0), level, size[::-1]), expected) > least_db
            assert psnr(theirs.read_region((0, 0), level, size[::-1]).convert("RGB"), expected) > least_db
            assert (mpp.height, mpp.width) == pytest.approx(np.multiply(MPP, 2**level))


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("kind", ["jpeg", "deflate", "large", "grey"])
def test_dciodvfy_finds_no_error(dicoms, kind):
    for file in dicoms[kind].iterdir():
        said = subprocess.run(["dciodvfy", file], capture_output=True, text=True, errors="replace").stderr
        assert "VLWholeSlideMicroscopyImage" in said
        assert not [line for line in said.splitlines() if "Error" in line]


def test_dicom_is_marked_and_names_a_patient_only_when_it_joins_a_study(tmp_path, dicoms):
    source = pydicom.dcmread(dicoms["jpeg"] / "level2.dcm")
    assert (source.ImageType[0], source.SeriesDescription) == ("DERIVED", "Synthetic H&E")
    assert (source.ManufacturerModelName, source.PatientName, source.PatientID) == ('a/b "µ"', "", "")
    source.SpecificCharacterSet, source.PatientName, source.PatientID = "ISO_IR 100", "Müller^Jane", "007"
    source.save_as(tmp_path / "source")
    joined = pydicom.dcmread(write(tmp_path / "a.dcm", study=tmp_path / "source") / "level0.dcm")
    assert (joined.PatientName, joined.PatientID) == ("Müller^Jane", "007")
    assert joined.StudyInstanceUID == source.StudyInstanceUID
    assert joined.SeriesInstanceUID != source.SeriesInstanceUID


@pytest.mark.parametrize("names", [None, NAMES])
def test_ome_zarr_is_valid_and_exact(tmp_path, names):
    image = IMAGE if names is None else channels("float32")
    options = {"image": image, "channel_names": names, "dtype": image.dtype}
    tiff = open_slide(write(tmp_path / "a.ome.tif", compression="deflate", **options))
    group = zarr.open_group(write(tmp_path / "a.ome.zarr", **options), mode="r")
    (pyramid,) = OmeImage.from_zarr(group).attributes.ome.multiscales
    assert [axis.unit for axis in pyramid.axes[1:]] == ["micrometer"] * 2
    for level, dataset in enumerate(pyramid.datasets):
        np.testing.assert_array_equal(group[dataset.path][:], tiff.read(level=level))
        assert dataset.coordinateTransformations[0].scale[1:] == [0.5 * 2**level, 0.25 * 2**level]
    ours = open_slide(tmp_path / "a.ome.zarr")
    assert (ours.levels, ours.rgb, ours.provenance) == (LEVELS, names is None, ABOUT)
    assert ours.written().all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr", "a.dcm"])
def test_named_channels_come_back_exactly(tmp_path, name, dtype):
    image = channels(dtype)
    if (name, dtype) == ("a.dcm", "float32"):
        with pytest.raises(InputError, match="not floats"):
            write(tmp_path / name, image, channel_names=NAMES, dtype=dtype)
        return
    slide = pickle.loads(pickle.dumps(open_slide(write(tmp_path / name, image, channel_names=NAMES, dtype=dtype))))
    assert (slide.channel_names, slide.dtype, slide.levels, slide.provenance) == (NAMES, dtype, LEVELS, ABOUT)
    assert slide.mpp == pytest.approx(MPP)
    np.testing.assert_array_equal(slide.read().transpose(1, 2, 0), image)
    means = image.reshape(350, 2, 550, 2, 4).mean(axis=(1, 3)).transpose(2, 0, 1)
    np.testing.assert_allclose(slide.read(level=1), means, atol=1e-4 if dtype == "float32" else 0.5)
    if name == "a.ome.tif":
        np.testing.assert_array_equal(tifffile.imread(tmp_path / name, level=2), slide.read(level=2))


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr", "a.dcm"])
def test_a_profile_is_kept_or_else_applied(tmp_path, name):
    profile = imagecodecs.cms_profile("linearrgb")
    slide = open_slide(write(tmp_path / name, np.full_like(IMAGE, 51), icc=profile))
    assert (slide.icc, slide.read((0, 0), (1, 1)).max()) == ((b"", 124) if "zarr" in name else (profile, 51))


@pytest.mark.parametrize("name", ["a.ome.zarr", "a.dcm"])
def test_a_folder_is_whole_or_absent_and_resumes(tmp_path, name):
    with disk_full_at(100_000), pytest.raises(OSError, match="too large"):
        write(tmp_path / name)
    assert not list(tmp_path.iterdir())
    write(tmp_path / name, stop=3, fingerprint="job")
    assert not images_in(tmp_path)
    with PyramidWriter(tmp_path / name, IMAGE.shape[:2], MPP, background=[240], fingerprint="job") as writer:
        assert writer.has(1, 0)
    write(tmp_path / name, fingerprint="job")
    assert list(tmp_path.iterdir()) == images_in(tmp_path) == [tmp_path / name]
    assert psnr(open_slide(tmp_path / name).read().transpose(1, 2, 0), IMAGE) > 32
