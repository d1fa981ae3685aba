"""Seeded properties of reading, writing and tiling."""

import tempfile
from pathlib import Path

import numpy as np
import openslide
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_vstain.slides import TILE_PX, PyramidWriter, open_slide, quadtree_order
from monai_vstain.slides.window import Window

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
regions = st.tuples(st.integers(-20, 90), st.integers(-20, 90), st.integers(1, 70), st.integers(1, 70))
LAYOUTS = [{}, {"tile": (16, 32)}, {"tile": (32, 16), "compression": "zlib"}, {"rowsperstrip": 5, "compression": "lzw"}]


@seeded
@given(
    st.tuples(st.integers(1, 5), st.integers(2, 80), st.integers(9, 80)),
    st.sampled_from(["u1", "u2", "i2", "u4", "f4", "f8"]),
    st.sampled_from(LAYOUTS),
    st.sampled_from("<>"),
    st.booleans(),
    regions,
)
def test_any_region_of_any_tiff_is_what_was_written(shape, dtype, layout, order, ome, region):
    pixels = (np.random.default_rng(shape).random(shape) * 60000).astype(np.int64).astype(dtype)
    with tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "a.tif"), {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
        tifffile.imwrite(path, pixels, ome=ome, byteorder=order, **options, **layout)
        found = open_slide(path).read(region[:2], region[2:])
    expected = np.pad(pixels, [(0, 0), (20, 160), (20, 160)])[:, region[0] + 20 :, region[1] + 20 :]
    np.testing.assert_array_equal(found, expected[:, : region[2], : region[3]], strict=True)


@settings(seeded, max_examples=15)
@given(
    st.tuples(*[st.integers(1, 1100) | st.sampled_from([511, 512, 513, 1025])] * 2),
    st.tuples(*[st.floats(0.1, 10)] * 2),
    st.integers(0, 999),
)
def test_a_pyramid_reads_back_whatever_its_size_and_tile_order(shape, mpp, seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (*shape, 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        with PyramidWriter(path := Path(folder, "a.ome.tif"), shape, mpp, "deflate", (9, 8, 7)) as writer:
            for row, column in random.permutation(list(np.ndindex(*(-(-side // TILE_PX) for side in shape)))).tolist():
                tile = pixels[row * TILE_PX : (row + 1) * TILE_PX, column * TILE_PX : (column + 1) * TILE_PX]
                if blank := random.random() < 0.3:
                    tile[:] = 9, 8, 7
                writer.write(row, column, None if blank else tile)
            writer.finish()
        slide = open_slide(path)
        np.testing.assert_array_equal(slide.read().transpose(1, 2, 0), pixels)
        assert (slide.mpp, list(slide.levels), slide.rgb) == (mpp, writer.levels, True)
        with openslide.OpenSlide(path) as other:
            np.testing.assert_array_equal(np.asarray(other.read_region((0, 0), 0, shape[::-1]))[..., :3], pixels)


@seeded
@given(st.tuples(st.integers(1, 200), st.integers(1, 200)), st.integers(5, 90), st.integers(0, 40), st.integers(1, 32))
def test_tiles_cover_each_pixel_once_and_halos_keep_to_the_stride(shape, side, halo, stride):
    covered = np.zeros(shape, int)
    for tile in (whole := Window(0, 0, *shape)).split(side):
        covered[tile.within(whole)] += 1
        seen = tile.with_halo(halo, stride, shape)
        for start, end, first, last, length in zip(tile[:2], tile[2:], seen[:2], seen[2:], shape, strict=True):
            assert first % stride == 0
            assert last % stride == 0 or last == length
            assert max(start - halo - stride, -1) < first <= max(start - halo, 0)
            assert min(end + halo, length) <= last < min(end + halo + stride, length + 1)
    assert (covered == 1).all()


@seeded
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4))
def test_quadtree_order_never_returns_to_a_group(rows, columns, level):
    order = list(quadtree_order(rows, columns))
    assert sorted(order) == list(np.ndindex(rows, columns))
    groups = [(row >> level, column >> level) for row, column in order]
    assert sum(a != b for a, b in zip(groups, [None, *groups], strict=False)) == len(set(groups))
