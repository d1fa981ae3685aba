"""Small SCN, BIF and MRXS slides, written after OpenSlide's descriptions of those formats. All are at 0.5 µm/px."""

import io
import struct

import numpy as np
import tifffile
from PIL import Image

TILE = 64


def save_scn(path, pixels, left=600, top=400):
    """``pixels`` (rows, columns, 3) at that place on a canvas of 1024 px, which a macro image covers."""

    def image(page, shape, nm, x, y):
        size = f'sizeX="{shape[1]}" sizeY="{shape[0]}"'
        return (
            f'<image><pixels {size}><dimension {size} r="0" ifd="{page}"/></pixels>'
            f'<view sizeX="{shape[1] * nm}" sizeY="{shape[0] * nm}" offsetX="{x * 500}" offsetY="{y * 500}"/>'
            "<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
            "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        )

    images = image(0, (64, 64), 8000, 0, 0) + image(1, pixels.shape, 500, left, top)
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="512000" sizeY="512000">{images}</collection></scn>'
    )
    options = {"tile": (TILE, TILE), "metadata": None, "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        file.write(np.full((64, 64, 3), 230, np.uint8), description=xml, resolution=(1250, 1250), **options)
        file.write(pixels, resolution=(20000, 20000), **options)
    return path


def save_bif(path, pixels, overlap=16):
    """Two by two tiles that overlap, behind a label in strips. ``pixels`` has a side of 2 * TILE - overlap."""
    joints = "".join(
        f'<TileJointInfo FlagJoined="1" Confidence="99" Direction="{way}" Tile1="{one}" Tile2="{other}" '
        f'OverlapX="{overlap * (way == "RIGHT")}" OverlapY="{overlap * (way == "UP")}"/>'
        for way, one, other in (("RIGHT", 1, 2), ("RIGHT", 4, 3), ("UP", 1, 4), ("UP", 2, 3))
    )
    layout = (
        f'<EncodeInfo><SlideStitchInfo><ImageInfo AOIScanned="1" Width="{TILE}" Height="{TILE}" NumRows="2" '
        f'NumCols="2" Pos-X="0" Pos-Y="0">{joints}</ImageInfo></SlideStitchInfo>'
        '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>'
    )
    stored = np.r_[:TILE, TILE - overlap : 2 * TILE - overlap]
    pages = (
        (np.zeros((200, 150, 3), np.uint8), "Label Image", '<iScan Magnification="20" ScanRes="0.5"/>', None),
        (pixels[stored][:, stored], "level=0 mag=20 quality=95", layout, (TILE, TILE)),
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for values, description, xmp, tile in pages:
            tags = [(700, "B", len(xmp), xmp.encode(), True)]
            file.write(values, description=description, tile=tile, metadata=None, extratags=tags)
    return path


def save_mrxs(path, pixels, column=2, row=1, kind="BRIGHTFIELD"):
    """A JPEG preview, and a folder with ``pixels`` as whole tiles from that place in a grid of 8 by 8."""
    Image.fromarray(pixels[::4, ::4]).save(path, "JPEG")
    (folder := path.with_suffix("")).mkdir(exist_ok=True)
    data, items = io.BytesIO(), []
    for y, x in np.ndindex(pixels.shape[0] // TILE, pixels.shape[1] // TILE):
        start = data.tell()
        Image.fromarray(pixels[y * TILE : (y + 1) * TILE, x * TILE : (x + 1) * TILE]).save(data, "PNG")
        items += [(row + y) * 8 + column + x, start, data.tell() - start, 0]
    (folder / "Data0000.dat").write_bytes(data.getvalue())
    # The two roots, the one level's record, an empty first page, and the page of its tiles.
    words = [15, 0, 19, 0, 27, len(items) // 4, 0, *items]
    (folder / "Index.dat").write_bytes(b"01.02id" + struct.pack(f"<{len(words)}i", *words))
    sections = {
        "GENERAL": f"SLIDE_VERSION=1.9 SLIDE_ID=id SLIDE_TYPE=SLIDE_TYPE_{kind} IMAGENUMBER_X=8 IMAGENUMBER_Y=8 "
        "OBJECTIVE_MAGNIFICATION=20",
        "HIERARCHICAL": "HIER_COUNT=1 NONHIER_COUNT=0 INDEXFILE=Index.dat HIER_0_COUNT=1 HIER_0_VAL_0_SECTION=LEVEL "
        "HIER_0_NAME=Slide~zoom~level",
        "DATAFILE": "FILE_COUNT=1 FILE_0=Data0000.dat",
        "LEVEL": "IMAGE_CONCAT_FACTOR=0 OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X=0.5 MICROMETER_PER_PIXEL_Y=0.5 "
        f"IMAGE_FILL_COLOR_BGR=16777215 DIGITIZER_WIDTH={TILE} DIGITIZER_HEIGHT={TILE} IMAGE_FORMAT=PNG",
    }
    text = "".join(f"[{name}] {keys} " for name, keys in sections.items())
    (folder / "Slidedat.ini").write_text(text.replace(" ", "\n").replace("~", " "))
    return path
