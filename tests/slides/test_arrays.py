import os
import pickle
import sys

import h5py
import nibabel
import numpy as np
import pytest
from scipy.io import savemat

from monai_vstain.slides import open_slide
from monai_vstain.slides.formats import arrays
from monai_vstain.utils import InputError

VOLUME = np.random.default_rng(0).integers(-900, 700, (11, 13, 17)).astype(np.int16)  # Rows, columns, depth.
FORMATS = ["a.npy", "fortran.npy", "a.nii", "a.nii.gz", "a.mat", "v73.mat"]


def save_v73(path, **variables):
    """As MATLAB lays it out: a 512-byte heading, axes in reverse, and a class on each variable."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            kind = {"float64": "double", "complex128": "double"}.get(values.dtype.name, values.dtype.name)
            if values.dtype.kind == "c":
                values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
            file.create_dataset(
                name, data=values.T, compression="gzip", chunks=tuple(np.minimum(values.T.shape, 4))
            ).attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def save(path, values):
    if path.suffix == ".npy":
        np.save(path, np.asfortranarray(values) if path.stem == "fortran" else np.ascontiguousarray(values))
    elif path.name == "v73.mat":
        save_v73(path, signal=values, fs=np.ones((1, 1)))
    elif path.suffix == ".mat":
        savemat(path, {"signal": values, "fs": 5e8, "x": np.arange(13), "about": "text"}, do_compression=True)
    else:
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), path)
    return path


@pytest.mark.parametrize("axes", ["yxz", "zyx", "xzy"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_volume_gives_its_largest_absolute_value_along_depth(tmp_path, monkeypatch, name, axes):
    monkeypatch.setattr(arrays, "_SLAB_BYTES", 150 if axes == "yxz" else 1500)
    path = save(tmp_path / name, VOLUME.transpose(["yxz".index(axis) for axis in axes]))
    slide = pickle.loads(pickle.dumps(open_slide(f"{path}::axes={axes}")))
    np.testing.assert_array_equal(slide.read()[0], np.abs(VOLUME).max(axis=2))
    np.testing.assert_array_equal(open_slide(f"{path}::axes={axes}::z=5").read()[0], VOLUME[..., 5])
    assert slide.mpp is None


@pytest.mark.parametrize("name", FORMATS)
def test_depth_is_never_guessed(tmp_path, name):
    path = save(tmp_path / name, VOLUME)
    with pytest.raises(InputError, match=r"11 x 13 x 17 values, and does not say which axis is depth.*::axes="):
        open_slide(path)
    for axes in ("yx", "yxx", "zct", "yxq"):
        with pytest.raises(InputError, match="does not fit"):
            open_slide(f"{path}::axes={axes}")


@pytest.mark.parametrize("name", FORMATS)
def test_an_image_needs_no_choice_and_nifti_has_x_first(tmp_path, name):
    expected = VOLUME[..., 0].T if ".nii" in name else VOLUME[..., 0]
    np.testing.assert_array_equal(open_slide(save(tmp_path / name, VOLUME[..., :1])).read()[0], expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (np.int16([5, -32768]), 32768),
        (np.float32([np.nan, -2.5]), 2.5),
        (np.array([1j, 3 - 4j]), 5),
        (np.uint8([9, 200]), 200),
    ],
)
def test_the_amplitude_of_awkward_values(tmp_path, line, expected):
    for name in ["a.npy"] + ["a.mat", "v73.mat"] * (line.dtype.kind == "c"):
        assert (open_slide(f"{save(tmp_path / name, np.tile(line, (5, 5, 1)))}::axes=yxz").read() == expected).all()


def test_wavelengths_are_channels(tmp_path):
    both = np.stack([VOLUME, VOLUME[::-1]], axis=-1)
    np.testing.assert_array_equal(
        open_slide(f"{save(tmp_path / 'a.mat', both)}::axes=yxzc").read(), np.abs(both).max(axis=2).transpose(2, 0, 1)
    )
    for values in (both[:, :, 0], both[:, :, 0].transpose(2, 0, 1)):
        np.testing.assert_array_equal(open_slide(save(tmp_path / "a.npy", values)).read()[1], both[:, :, 0, 1])
    with pytest.raises(InputError, match="2 time points"):
        open_slide(f"{tmp_path}/a.mat::axes=yxzt")


@pytest.mark.parametrize(
    ("sizes", "unit", "mpp"),
    [
        ((0.5, 3, 0.25), "micron", (0.25, 0.5)),
        ((0.0005, 0.003, 0.00025), "mm", (0.25, 0.5)),
        ((1, 1, 1), "micron", (1, 1)),
        ((1, 1, 1), "mm", None),
        ((0.5, 3, 0.25), "unknown", None),
    ],
)
def test_nifti_gives_its_scaling_and_a_stated_pixel_size(tmp_path, sizes, unit, mpp):
    image = nibabel.Nifti1Image(VOLUME, np.diag([*sizes, 1]))
    image.header.set_xyzt_units(unit, "sec")
    image.header.set_slope_inter(0.5, 100)
    nibabel.save(image, tmp_path / "a.nii")
    slide = open_slide(f"{tmp_path}/a.nii::axes=xzy")
    assert slide.mpp == (mpp and pytest.approx(mpp))
    np.testing.assert_allclose(slide.read()[0], np.abs(VOLUME * 0.5 + 100).max(axis=1).T)


def test_one_of_several_variables_must_be_chosen(tmp_path):
    first, second = VOLUME[..., 0], VOLUME[..., 1].astype(float)
    savemat(tmp_path / "v4.mat", {"first": first, "second": second}, format="4")
    for path in (tmp_path / "v4.mat", save_v73(tmp_path / "v73.mat", first=first, second=second)):
        with pytest.raises(InputError, match=r"the variables first, second; .*::variable=NAME"):
            open_slide(path)
        np.testing.assert_array_equal(open_slide(f"{path}::variable=second").read()[0], second)
    savemat(tmp_path / "struct.mat", {"scan": {"image": first}})
    with pytest.raises(InputError, match="out of its struct"):
        open_slide(tmp_path / "struct.mat")


@pytest.mark.parametrize("keep", [0.03, 0.7])
@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_array_gets_one_line(tmp_path, name, keep):
    path = save(tmp_path / name, VOLUME)
    os.truncate(path, int(path.stat().st_size * keep))
    with pytest.raises(InputError, match=rf"^\S*{name}: is truncated[^\n]*$"):
        open_slide(f"{path}::axes=yxz").read()


def test_objects_are_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}], [{}, {}]]))
    with pytest.raises(InputError, match="Python objects"):
        open_slide(tmp_path / "a.npy")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = save(tmp_path / "v73.mat", VOLUME)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"'\.\[mat\]' in the checkout, or save it with -v7"):
        open_slide(path)
