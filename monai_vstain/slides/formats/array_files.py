"""What NIfTI, NumPy and MATLAB files hold, found without reading their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from monai_vstain.slides.base import check_decoded, decoding, import_extra, unreadable
from monai_vstain.slides.choosing import Choices
from monai_vstain.utils import InputError

MAX_MATLAB_BYTES = 1 << 31
"""MATLAB's own limit for a variable before version 7.3. SciPy reads one whole."""

_NIFTI_UNITS = {1: 1e6, 2: 1e3, 3: 1.0}
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "u1"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class StoredArray:
    """An array in a file.

    Attributes:
        format: in words.
        shape: as the program that wrote it shows it.
        dtype: of its values.
        open: gives something to slice.
        fortran: whether the first axis is the fastest in the file.
        chunk: the shape of the pieces that are compressed apart, if any.
        plane: the order of rows (y) and columns (x) that is usual in this format.
        spacing_um: of each axis; 0 or empty where unknown.
    """

    format: str
    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], AbstractContextManager[Any]]
    fortran: bool = True
    chunk: tuple[int, ...] = ()
    plane: str = "yx"
    spacing_um: tuple[float, ...] = ()


class _Mapped:
    """Maps the file anew for each piece, so that the pieces already read leave the process's memory."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        return np.load(self.path, mmap_mode="r")[region]


def describe_npy(choices: Choices) -> StoredArray:
    """A ``.npy`` file. Pickled objects are never loaded."""
    path = choices.file
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, TokenError) as error:
        if "objects" in str(error):
            raise InputError(f"{path}: holds Python objects; save a plain array of numbers.") from None
        raise unreadable(path, error) from error
    fortran = np.isfortran(array)
    return StoredArray("NumPy", array.shape, array.dtype, lambda: nullcontext(_Mapped(path)), fortran)


def describe_nifti(choices: Choices) -> StoredArray:
    """A ``.nii`` or ``.nii.gz`` file, with its intensity scaling applied. The first axis is x, as in ITK."""
    import nibabel

    path, errors = choices.file, (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
    with decoding(path, *errors):
        image: Any = nibabel.load(path)
    stored, unit = image.dataobj, _NIFTI_UNITS.get(int(image.header["xyzt_units"]) & 7, 0.0)
    end = stored.offset + math.prod(image.shape) * stored.dtype.itemsize
    if path.suffix.lower() == ".nii" and end > path.stat().st_size:
        raise unreadable(path, "it ends before its pixels do")
    # Writers fill in 1 mm where they were given no size.
    sizes = [0.0 if size == 1 and unit > 1 else float(f"{size:.7g}") * unit for size in image.header.get_zooms()[:3]]
    return StoredArray(
        "NIfTI",
        image.shape,
        stored.dtype if (stored.slope, stored.inter) == (1, 0) else np.result_type(stored.dtype, np.float32),
        lambda: nullcontext(nibabel.load(path, mmap=False, keep_file_open=True).dataobj),  # type: ignore[attr-defined]
        plane="xy",
        spacing_um=(*(size if 0 < size < math.inf else 0.0 for size in sizes), *[0.0] * (len(image.shape) - 3)),
    )


def _variable(choices: Choices, shapes: dict[str, tuple[int, ...]]) -> str:
    """The variable to read. Scalars and vectors, such as the axes' positions, do not count."""
    names = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    if not names:
        raise InputError(
            f"{choices.file}: holds no full matrix of numbers as a variable of its own; "
            "in MATLAB, take the image out of its struct or cell, and save that."
        )
    return choices.variable(names)


def describe_matlab(choices: Choices) -> StoredArray:
    """A MATLAB file of version 4 to 7."""
    from scipy import io

    path = choices.file
    with decoding(path, io.matlab.MatReadError, TypeError):
        found = {name: (shape, kind) for name, shape, kind in io.whosmat(path) if kind in _MATLAB_TYPES}
    name = _variable(choices, {name: shape for name, (shape, _) in found.items()})
    shape, dtype = found[name][0], np.dtype(_MATLAB_TYPES[found[name][1]])
    check_decoded(path, math.prod(shape) * dtype.itemsize, name, MAX_MATLAB_BYTES, "save it with -v7.3")

    @contextmanager
    def open_() -> Iterator[Any]:
        with decoding(path, io.matlab.MatReadError, TypeError):
            values = io.loadmat(path, variable_names=[name])[name]
        yield values

    return StoredArray("MATLAB", shape, dtype, open_)


class _Transposed:
    """HDF5 lists the axes of MATLAB's arrays in reverse, and holds complex numbers as pairs."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        values = self.dataset[region[::-1]].T
        return values["real"] + 1j * values["imag"] if values.dtype.names else values


def describe_matlab_hdf5(choices: Choices) -> StoredArray:
    """A MATLAB file of version 7.3. A struct's field is the variable ``struct.field``."""
    path = choices.file
    h5py = import_extra("h5py", "mat", path, "MATLAB 7.3", "save it with -v7")
    found = {}

    def note(name: str, item: Any) -> None:
        kind = bytes(item.attrs.get("MATLAB_class", b"")).decode()
        if isinstance(item, h5py.Dataset) and kind in _MATLAB_TYPES and not name.startswith("#"):
            found[name.replace("/", ".")] = name, item.shape[::-1], np.dtype(_MATLAB_TYPES[kind]), item.chunks or ()

    with decoding(path), h5py.File(path, "r", locking=False) as file:
        file.visititems(note)
    name, shape, dtype, chunk = found[_variable(choices, {name: entry[1] for name, entry in found.items()})]
    check_decoded(path, math.prod(chunk) * dtype.itemsize, "one compressed piece")

    @contextmanager
    def open_() -> Iterator[Any]:
        with h5py.File(path, "r", locking=False) as file:
            yield _Transposed(file[name])

    return StoredArray("MATLAB 7.3", shape, dtype, open_, chunk=chunk[::-1])
