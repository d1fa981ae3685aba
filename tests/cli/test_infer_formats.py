"""DICOM and OME-Zarr as results of ``vstain infer``, and as its inputs."""

import json

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image

from monai_vstain.slides import PyramidWriter, open_slide
from tests.helpers import fails, save_scan, scan, stain, vstain


@pytest.mark.parametrize("ending", [".dcm", ".ome.zarr"])
def test_a_stain_agrees_with_the_tiff_and_is_known_as_generated(run_folder, tmp_path, capsys, ending):
    source, result = save_scan(tmp_path / "a.ome.tif", scan((96, 600))), tmp_path / f"out/a.stained{ending}"
    command = "infer", run_folder, "--input", source, "--compression", "deflate", "--output_dir", tmp_path / "out"
    vstain(*command)
    vstain(*command, "--output_ext", ending)
    tiff = open_slide(tmp_path / "out/a.stained.ome.tif")
    np.testing.assert_array_equal(open_slide(result).read(), tiff.read())
    assert (open_slide(result).mpp, open_slide(result).provenance) == (tiff.mpp, tiff.provenance)
    vstain(*command, "--output_ext", ending)
    assert f"Already done: {result}" in capsys.readouterr().out
    vstain(*command, "--output_ext", ending, "--overwrite")
    assert "generated image" in fails("infer", run_folder, "--input", result, "--output_dir", tmp_path / "again")
    vstain("infer", "nuclei", "--input", result, "--output_dir", tmp_path / "nuclei")
    assert json.loads((tmp_path / "nuclei/a.stained.nuclei.json").read_text())["kind"] == "virtual"


def test_an_enlargement_joins_a_study_only_when_asked_and_keeps_its_profile(tmp_path):
    pixels, profile = (stain((32, 32)).transpose(1, 2, 0) * 255).astype(np.uint8), imagecodecs.cms_profile("adobergb")
    with PyramidWriter(tmp_path / "a.dcm", (32, 32), (2.0, 2.0), icc=profile) as writer:
        writer.write(0, 0, pixels)
        writer.finish()
    source = pydicom.dcmread(tmp_path / "a.dcm/level0.dcm")
    source.PatientName = "Doe^Jane"
    source.save_as(tmp_path / "a.dcm/level0.dcm")
    command = "infer", "msr", "--output_ext", ".dcm", "--input"
    for folder, joined in (("apart", False), ("joined", True)):
        vstain(*command, tmp_path / "a.dcm", "--output_dir", tmp_path / folder, "--join_study", joined)
        file = tmp_path / folder / "a.x8.dcm/level0.dcm"
        assert (b"Doe^Jane" in file.read_bytes()) == (source.StudyInstanceUID.encode() in file.read_bytes()) == joined
        assert (open_slide(file).icc, open_slide(file).mpp) == (profile, (0.25, 0.25))
    Image.fromarray(pixels).save(tmp_path / "b.png")
    assert "no study to join" in fails(
        *command, tmp_path / "b.png", "--mpp", 2, "--join_study", "--output_dir", tmp_path
    )


def test_a_pixel_size_for_a_folder_leaves_stated_ones_alone(tmp_path):
    (folder := tmp_path / "slides").mkdir()
    image = Image.fromarray((stain((64, 64)).transpose(1, 2, 0) * 255).astype(np.uint8))
    image.save(folder / "known.tif", dpi=(50800, 50800))
    image.save(folder / "unknown.png")
    vstain("infer", "nuclei", "--input", folder, "--mpp", 0.25, "--output_dir", tmp_path)
    sizes = [json.loads((tmp_path / f"{name}.nuclei.json").read_text())["mpp"] for name in ("known", "unknown")]
    assert sizes == [[0.5, 0.5], [0.25, 0.25]]
