import numpy as np
import pytest
import tifffile

from monai_vstain.data import list_inputs, read_manifest
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError, digest_files
from tests.helpers import save_scan

RAMP = np.linspace(0.5, 1.5, 30) * np.ones((20, 1))
SHADING = np.stack([RAMP, RAMP[:, ::-1]])  # Of mean 1.
TRUE = np.random.default_rng(0).integers(1000, 30000, (2, 20, 30))


@pytest.fixture
def folder(tmp_path):
    save_scan(tmp_path / "a.ome.tif", np.rint(TRUE * SHADING).astype(np.uint16))
    save_scan(tmp_path / "flat.ome.tif", np.float32(SHADING[::-1] * [[[9]], [[700]]]), names=("TRITC", "DAPI"))
    return tmp_path


def test_shading_is_divided_out_with_channels_matched_by_name(folder):
    slide = open_slide(f"{folder}/a.ome.tif::flat_field={folder}/flat.ome.tif", channels=["TRITC"])
    assert slide.read().dtype == np.uint16
    np.testing.assert_allclose(slide.read((3, 7), (9, 11))[0], TRUE[1, 3:12, 7:18], atol=1)
    assert slide.digest() != open_slide(folder / "a.ome.tif").digest()


def test_a_column_or_a_choice_gives_it_to_inputs_alone(folder, monkeypatch):
    (folder / "tables").mkdir()
    (folder / "tables/m.csv").write_text("input,target,Flat field\n../a.ome.tif,../a.ome.tif,..\\flat.ome.tif\n")
    (folder / "m.csv").write_text("input\na.ome.tif\n")
    (row,) = read_manifest(folder / "tables/m.csv", ["input", "target"])
    assert row.paths("target")[0].is_file()
    monkeypatch.chdir(folder / "tables")
    listed = [list_inputs(f"{source}::flat_field=../flat.ome.tif") for source in ("..", "../m.csv", "../a.ome.tif")]
    assert [[item.name for item in items] for items in listed] == [["a"]] * 3
    for paths in (row.paths("input"), *(items[0].paths for items in listed)):
        np.testing.assert_allclose(open_slide(paths).read(), TRUE, atol=1)
    before = digest_files(row.paths("input"))
    save_scan(folder / "flat.ome.tif", np.ones((2, 20, 30), np.float32))
    assert digest_files(row.paths("input")) != before
    np.testing.assert_array_equal(open_slide(row.paths("input")).read(), open_slide(folder / "a.ome.tif").read())


def test_done_marks_an_image_as_corrected_and_changes_no_pixel(folder):
    (folder / "m.csv").write_text("input,flat_field\na.ome.tif,Done\na.ome.tif,\n")
    marked, plain = (row.paths("input") for row in read_manifest(folder / "m.csv", ["input"]))
    assert [open_slide(paths, channels=[1]).flat_fielded for paths in (marked, plain)] == [True, False]
    np.testing.assert_array_equal(open_slide(marked).read(), open_slide(plain).read())
    assert digest_files(marked) == digest_files(plain)


def test_a_grid_of_fields_repeats_it_only_when_told(folder):
    save_scan(folder / "grid.ome.tif", np.tile(np.float32(TRUE * SHADING), (1, 2, 3))[..., :-4])
    text = f"{folder}/grid.ome.tif::flat_field={folder}/flat.ome.tif"
    with pytest.raises(InputError, match=r"is 30 x 20 px, but .* is 86 x 40"):
        open_slide(text)
    expected = np.tile(TRUE, (1, 2, 3))[:, 15:35, 25:86]
    np.testing.assert_allclose(open_slide(f"{text}::repeat=yes").read((15, 25), (20, 61)), expected, rtol=1e-5)


def test_integers_saturate_and_a_dead_pixel_changes_nothing(tmp_path):
    flat = np.full((40, 40), 100, np.uint8)
    flat[0, :3] = 0, 50, 250
    tifffile.imwrite(tmp_path / "flat.tif", flat)
    tifffile.imwrite(tmp_path / "a.tif", np.full((40, 40), 200, np.uint8))
    assert open_slide(f"{tmp_path}/a.tif::flat_field={tmp_path}/flat.tif").read()[0, 0, :4].tolist() == [
        200,
        255,
        80,
        200,
    ]


def test_unusable_flat_fields(folder):
    tifffile.imwrite(folder / "dark.tif", np.float32(RAMP > 1))
    image = folder / "a.ome.tif"
    for text, cause in (
        (f"{image}::flat_field={folder}/dark.tif", "black areas"),
        (f"{image}::flat_field={folder}/absent.tif", "absent.tif: no such file"),
        (f"{image}::flat_field={folder}/flat.ome.tif|{image}", "only some"),
    ):
        with pytest.raises(InputError, match=cause):
            open_slide(text)


@pytest.mark.parametrize("flat", ["one.tif", "two.ome.tif"])
def test_one_flat_field_serves_all_channel_files(flat, tmp_path):
    shading = np.float32(SHADING if flat == "two.ome.tif" else SHADING[[0, 0]])
    tifffile.imwrite(tmp_path / "one.tif", shading[0])
    save_scan(tmp_path / "two.ome.tif", shading)
    for name, plane in zip("ab", np.float32(TRUE * shading), strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", plane)
    (tmp_path / "m.csv").write_text(f"input,FlatField\na.tif|b.tif,{flat}\n")
    typed = f"{tmp_path}/a.tif|{tmp_path}/b.tif::flat-field={tmp_path / flat}"
    for source in (typed, read_manifest(tmp_path / "m.csv", ["input"])[0].paths("input")):
        expected = TRUE * shading.mean(axis=(1, 2), keepdims=True)
        np.testing.assert_allclose(open_slide(source).read(), expected, rtol=1e-5)


def test_misplaced_choices_are_named(folder):
    tifffile.imwrite(folder / "z.ome.tif", np.float32([TRUE, TRUE]), metadata={"axes": "ZCYX"})
    with pytest.raises(InputError, match="::z= there is the flat field's"):
        open_slide(f"{folder}/z.ome.tif::flat_field={folder}/flat.ome.tif::z=1")
    with pytest.raises(InputError, match="after the last folder"):
        read_manifest(f"{folder}::flat_field=flat.ome.tif|{folder}", ["input", "target"])
    with pytest.raises(InputError, match="pass --channels DAPI"):
        open_slide(f"{folder}/a.ome.tif::channels=DAPI")
