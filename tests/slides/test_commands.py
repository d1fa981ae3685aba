"""Formats, choices and folders, through the commands."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import tifffile
import zarr
from scipy.io import savemat

from monai_vstain.data import HeldOutRows, read_manifest
from monai_vstain.data.anonymity import KnownPatients
from monai_vstain.data.records import record_of
from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from tests.helpers import QUICK, fails, save_scan, save_stain, scan, stain, vstain

SECRET = "Zebulon"
PIXELS = scan((96, 128))
SHADING = np.float32(np.linspace(0.7, 1.3, 128) * np.ones((96, 1)))


def save_zarr(path, pixels):
    pyramid = {"name": SECRET, "axes": list("cyx"), "datasets": [{"path": "0"}]}
    zarr.open_group(path, attributes={"multiscales": [pyramid]}).create_array("0", data=pixels)


def test_every_form_of_a_scan_gives_one_stain_and_nothing_private_reaches_it(run_folder, tmp_path):
    save_scan(tmp_path / "plain.ome.tif", PIXELS)
    with tifffile.TiffWriter(tmp_path / "scenes.ome.tif") as writer:
        about = {"axes": "CYX", "Name": SECRET, "Description": SECRET}
        for pixels, names in ((PIXELS, ["DAPI", "TRITC"]), (PIXELS[::-1], ["tritc", "dapi"])):
            writer.write(pixels, photometric="minisblack", metadata=about | {"Channel": {"Name": names}})
        writer.write(np.zeros((200, 200), np.uint8), metadata={"Name": "label image", "Description": SECRET})
    save_zarr(tmp_path / "chunks.ome.zarr", PIXELS)
    savemat(tmp_path / "volume.mat", {"signal": PIXELS[..., None] * np.float32([0.3, -1, 0.9, 0, 0])})
    save_scan(tmp_path / "shaded.ome.tif", PIXELS * SHADING)
    tifffile.imwrite(tmp_path / "flat.tif", SHADING)
    cells = ["plain.ome.tif,", "scenes.ome.tif::scene=each,", "chunks.ome.zarr,", "shaded.ome.tif,flat.tif"]
    (tmp_path / "m.csv").write_text("\n".join(["input,flat_field", *cells]))
    command = "infer", run_folder, "--mpp", 0.5, "--compression", "deflate", "--output_dir", tmp_path / "out"
    vstain(*command, "--input", f"{tmp_path}/volume.mat::axes=cyxz")
    vstain(*command, "--input", tmp_path / "m.csv")
    expected = open_slide(tmp_path / "out/plain.stained.ome.tif").read().astype(int)
    for name in ("scenes_scene0", "scenes_scene1", "chunks", "volume", "shaded"):
        assert np.abs(open_slide(tmp_path / f"out/{name}.stained.ome.tif").read() - expected).max() <= 1
    assert not [path for path in (tmp_path / "out").iterdir() if SECRET.encode() in path.read_bytes()]
    assert "--overwrite" in fails(*command, "--input", f"{tmp_path}/volume.mat::axes=cxyz")


def test_two_folders_are_paired_and_trained_on(tmp_path):
    for number, patient in enumerate(("P1", "P2")):
        (tmp_path / "he" / patient).mkdir(parents=True)
        save_stain(tmp_path / f"he/{patient}/a.png", stain((96, 128), number))
        save_zarr(tmp_path / f"af/{patient}/a.zarr", scan((96, 128), number) * SHADING)
    tifffile.imwrite(tmp_path / "flat.tif", SHADING)
    folders = f"{tmp_path}/af|{tmp_path}/he::flat_field={tmp_path}/flat.tif"
    vstain("pair", "--manifest", folders, "--aligned", "--stain", "other", "--output_dir", tmp_path / "paired")
    field = read_manifest(tmp_path / "paired/manifest.csv", ["input"])[0]
    np.testing.assert_allclose(open_slide(field.paths("input")).read(), PIXELS, rtol=1e-5)
    assert open_slide(field.paths("input")).flat_fielded
    vstain("train", "registain", "--manifest", folders, "--output_dir", tmp_path / "run", *QUICK, "--max_steps", 2)
    record = json.loads((tmp_path / "run/configs/model.json").read_text())["trained_on"]
    assert [KnownPatients(record).entry_of(name) for name in ("P1", "P2", "P3")] == [*record, None]


@pytest.mark.parametrize("bundle", ["registain", "stepff"])
def test_a_model_that_learned_from_corrected_images_asks_for_a_flat_field(tmp_path, bundle):
    tifffile.imwrite(tmp_path / "flat.tif", SHADING)
    lines = ["input,target,flat_field,group,label"]
    for number in range(4):
        save_scan(tmp_path / f"{number}.ome.tif", scan((96, 128), number) * SHADING)
        save_stain(tmp_path / f"{number}.png", stain((96, 128), number))
        lines.append(f"{number}.ome.tif,{number}.png,flat.tif,P{number},{'ab'[number % 2]}")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    quick = QUICK if bundle == "registain" else ("--folds", 2, "--counter", "none", "--field_size", 64)
    vstain(
        "train",
        bundle,
        "--manifest",
        tmp_path / "m.csv",
        "--output_dir",
        tmp_path / "run",
        *quick,
        "--max_steps",
        2,
        "--license",
        "CC0 data",
    )
    card = (tmp_path / "run/docs/README.md").read_text()
    assert "| Licence | CC0 data" in card
    assert "::flat_field=flat.tif --output_dir" in card
    command, shaded = ("infer", tmp_path / "run", "--output_dir", tmp_path / "out", "--input"), tmp_path / "0.ome.tif"
    assert "has no flat field, but the model learned" in fails(*command, shaded)
    vstain(*command, f"{shaded}::flat_field={tmp_path}/flat.tif")
    vstain(*command, f"{save_scan(tmp_path / 'even.ome.tif', np.float32(PIXELS))}::flat_field=done")


@pytest.mark.parametrize("bundle", ["registain", "stepff"])
def test_a_row_that_lacks_the_others_flat_field_is_refused(tmp_path, bundle):
    lines = ["input,target,flat_field,group,label"]
    for number in range(4):
        save_scan(tmp_path / f"{number}.ome.tif", scan((96, 128), number))
        save_stain(tmp_path / f"{number}.png", stain((96, 128), number))
        lines.append(f"{number}.ome.tif,{number}.png,{'done' * (number != 2)},P{number},{'ab'[number % 2]}")
    (tmp_path / "m.csv").write_text("\n".join(lines))
    folds = ("--folds", 2) * (bundle == "stepff")
    message = fails("train", bundle, "--manifest", tmp_path / "m.csv", "--output_dir", tmp_path / "run", *folds)
    assert "2.ome.tif: has no flat field, but other rows have" in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("a.tif::flat_field=flat.tif", "a.tif", True),
        ("a.tif::z=max::scene=0", "a.tif", True),
        ("a.tif|b.tif", "b.tif|a.tif::flat_field=flat.tif", True),
        ("scenes.ome.tif::scene=1", "scenes.ome.tif::scene=right kidney", True),
        ("stack.npy::axes=zyx", "stack.npy::axes=ZYX::z=MAX", True),
        ("scenes.ome.tif::scene=0", "scenes.ome.tif::scene=1", False),
        ("stack.npy::axes=zyx::z=0", "stack.npy::axes=zyx::z=1", False),
        ("a.tif::flat_field=flat.tif", "b.tif::flat_field=flat.tif", False),
    ],
)
def test_a_training_scan_is_known_however_it_is_asked_for(first, second, same, tmp_path):
    for name, plane in zip(("a", "b", "flat"), (*PIXELS, SHADING), strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", plane)
    np.save(tmp_path / "stack.npy", PIXELS)
    with tifffile.TiffWriter(tmp_path / "scenes.ome.tif") as writer:
        for name, plane in zip(("Left kidney", "Right kidney"), PIXELS, strict=True):
            writer.write(plane, metadata={"Name": name})
    (tmp_path / "train.csv").write_text(f"input\n{first}\n")
    (tmp_path / "test.csv").write_text(f"input,split\n{second},test\n")
    record = record_of(read_manifest(tmp_path / "train.csv", ["input"]), ["train"])
    with pytest.raises(InputError, match="trained on this test row") if same else nullcontext():
        HeldOutRows(tmp_path / "test.csv", record, columns=["input"])
