"""Small files that claim to be huge. Each is refused on opening, with next to no memory."""

import struct
import tracemalloc
import zlib

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr

from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError


def tiff(path, **tags):
    tifffile.imwrite(path, np.zeros((16, 16), np.uint8), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages.first.tags[name].overwrite(value, dtype="I")


def ome(path):
    tifffile.imwrite(path, np.zeros((16, 16), np.uint8), ome=True)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeZ="1"', 'SizeZ="2000000000"'))


def png(path):
    head = b"IHDR" + struct.pack(">IIBBBBB", 40000, 40000, 8, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r" + head + struct.pack(">I", zlib.crc32(head)) + b"\0\0\0\0IDAT")


def nifti(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000))
    with nibabel.openers.Opener(path, "wb") as file:
        header.write_to(file)


def matlab(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("a", (10**5, 10**5), "f8", chunks=(8, 8)).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3")


def ome_zarr(path, shape, chunks):
    pyramid = {"axes": list("cyx"), "datasets": [{"path": "0"}]}
    zarr.open_group(path, attributes={"multiscales": [pyramid]}).create_array(
        "0", shape=shape, chunks=chunks, dtype="u2"
    )


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("wide.tif", lambda path: tiff(path, ImageWidth=2_000_000), "1,000,000 px a side"),
        ("strip.tif", lambda path: tiff(path, ImageWidth=40000, ImageLength=40000, RowsPerStrip=40000), "1,525 MiB"),
        ("deep.ome.tif", ome, "2,000,000,000 planes"),
        ("a.png", png, "4,577 MiB"),
        ("a.nii.gz", nifti, "3,433 MiB"),
        ("a.mat", matlab, "76,293 MiB"),
        ("channels.zarr", lambda path: ome_zarr(path, (257, 9, 9), (1, 9, 9)), "limits are 256 channels"),
        ("planes.zarr", lambda path: ome_zarr(path, (10**9, 9, 9), (1, 9, 9)), "1,000,000,000 planes"),
        ("chunk.zarr", lambda path: ome_zarr(path, (1, 10**5, 10**5), (1, 10**5, 10**5)), "one chunk holds"),
    ],
)
def test_a_file_past_a_limit_takes_no_memory(tmp_path, name, write, cause):
    write(tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            open_slide(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
