"""The arguments of ``vstain register``, ``pair`` and ``qc``. Nothing here loads a heavy library."""

from __future__ import annotations

from monai_vstain.cli.grammar import Commands, OwnOptions, add_own, between
from monai_vstain.utils.options import OPTIONS, flag, path, positive, whole

_SHARE = between(0, 1)
_REGISTER: OwnOptions = {
    "moving_mpp": (positive, "MOVING's pixel size in µm; --mpp and --channels apply to FIXED"),
    "landmarks": (path, "a CSV of three or more points: fixed_x, fixed_y, moving_x, moving_y"),
    "write_moved": (flag, "also write MOVING on FIXED's grid, as moved.ome.tif"),
    "deformable": (flag, "false keeps the transform, and so the moved slide, affine"),
    "annotations": (path, "GeoJSON drawn on MOVING, to carry onto FIXED as moved.geojson"),
}
_STAIN: OwnOptions = {
    "stain": OPTIONS["stain"],
    "min_nuclear_fraction": (_SHARE, "well-stained tissue has more nuclear area than this (default: 0.01)"),
    "min_eosin": (between(0, 3), "well-stained tissue has a higher mean eosin density than this (default: 0.07)"),
}
_PAIR: OwnOptions = {
    "target_mpp": OPTIONS["target_mpp"],
    "aligned": (flag, "the pairs are aligned already; an 'aligned' column says so row by row"),
    "field_size": (whole(64), "pixels a side (default: 2048, less on small slides)"),
    "margin": (whole(0), "pixels around a field that help to align it (default: 600 for 2048)"),
    "mutual_information": (flag, "false leaves out ITK's refinement of doubtful fields, and its 1 GB a process"),
    "scale": (OPTIONS["scale"].convert, "also cut each target 2, 4 or 8 times as fine as its input, to train msr"),
    "jobs": (whole(1), "pairs at once, with about 2 GB each (default: the cores, at most 4)"),
    "min_tissue": (_SHARE, "drop fields with less tissue than this share (default: 0.25)"),
    "min_focus": (_SHARE, "drop fields with less fine detail than this share of the usual (default: 0.6)"),
    "max_saturated": (_SHARE, "drop fields with more clipped pixels than this share (default: 0.05)"),
    "max_folded": (_SHARE, "drop fields with more folded area than this share (default: 0.03)"),
    "max_lost": (_SHARE, "drop fields that lost more than this share in staining (default: 0.05)"),
    **_STAIN,
    "model": (path, "a first model, by whose scores fields are screened again"),
    "min_psnr": (between(0, 60), "with --model, drop fields below this (default: 15)"),
    "min_ssim": (between(-1, 1), "with --model, drop fields below this (default: 0.6)"),
}
_QC: OwnOptions = {
    "field_size": (whole(64), "pixels a side (default: 1.3 mm, or 2048 px without a pixel size; less on small slides)"),
    **_STAIN,
    "graded": (path, "fit both thresholds to a copy of qc.csv whose grade column says well or poor"),
}


def add_pairing_commands(commands: Commands) -> None:
    """Declare the three commands."""
    results = ("output_dir", "overwrite")
    sub = commands.add("register", "register:register", "align two slides", "mpp", "channels", "compression", *results)
    sub.add_argument("fixed", metavar="FIXED", help="the slide that stays, or its channel files joined by |")
    sub.add_argument("moving", metavar="MOVING", help="the slide that is laid onto it")
    add_own(sub, _REGISTER)

    about = "align and screen slide pairs for training"
    sub = commands.add(
        "pair", "pair:pair", about, "manifest", "dataset_dir", "mpp", "channels", "device", "shard", *results
    )
    add_own(sub, _PAIR)

    sub = commands.add(
        "qc", "qc:qc", "grade the stain of slides, field by field", "dataset_dir", "mpp", "regions", *results
    )
    sub.add_argument("source", metavar="PATH", help="a stained slide, a folder of them or a manifest")
    add_own(sub, _QC)
