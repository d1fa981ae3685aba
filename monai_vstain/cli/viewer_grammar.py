"""The arguments of ``vstain view`` and ``study``. Nothing here loads a heavy library."""

from __future__ import annotations

import re

from monai_vstain.cli.grammar import Commands, OwnOptions, add_own
from monai_vstain.utils.options import RECOLOURING, flag, names, path, text, whole

_MAX_READERS = 30


def _readers(value: str) -> tuple[str, ...]:
    if value.isdecimal():
        return tuple(f"reader {n + 1}" for n in range(whole(1, _MAX_READERS)(value)))
    readers = names(value)
    if len({name.casefold() for name in readers}) != len(readers) or len(readers) > _MAX_READERS:
        raise ValueError(f"at most {_MAX_READERS} different names")
    return readers


def _url(value: str) -> str:
    if not re.fullmatch(r"https?://[a-zA-Z0-9][a-zA-Z0-9.-]*(:\d{1,5})?(/[\w.~-]+)*/?", value):
        raise ValueError("an address such as https://study.example.org")
    return value.rstrip("/")


def _serving(port: str) -> OwnOptions:
    return {
        "port": (whole(0, 65535), f"to listen on; 0 takes a free one (default: {port})"),
        "host": (text, "the IPv4 address to listen on (default: 127.0.0.1, which only this machine reaches)"),
        "url": (_url, "the address by which others reach the server, such as that of an HTTPS proxy"),
    }


_VIEW: OwnOptions = {
    "results": (path, "a folder that 'vstain infer' wrote: adds these slides' results, or without SLIDE lists all"),
    "inputs": (path, "for that list: the manifest or folder that 'vstain infer' read, to show each input too"),
    "transform": (path, "a transform.json from 'vstain register', which lays the last SLIDE onto the first"),
    **_serving("0"),
}
_CREATE: OwnOptions = {
    "form": (text, "stain_quality (default), image_quality, preference, diagnosis, tile_class, or a YAML file"),
    "readers": (_readers, "their names joined by commas, or their number (default: 3)"),
    "model": (path, "make the generated images with this model, from the manifest's held-out rows"),
    "field_size": (whole(16, 4096), "show the middle of every image, this many pixels a side"),
    "jpeg_quality": (whole(1, 100), "pass every image through JPEG once, to hide that only some were JPEG before"),
    "seed": (whole(0), "fixes each reader's order, flips and turns (default: a random one, which is stored)"),
    "simulated": (flag, "mark the pages and results as simulated, for a dry run"),
}


def add_viewer_commands(commands: Commands) -> None:
    """Declare the two commands."""
    shared = "mpp", "channels", "device", "targets", *RECOLOURING
    sub = commands.add("view", "view:view", "look at slides side by side in a browser", *shared)
    sub.add_argument("slides", metavar="SLIDE", nargs="*", help="--mpp, --channels and --model apply to the first")
    about = "stain or enlarge what is in view with this model; may be repeated"
    sub.add_argument("--model", dest="models", metavar="MODEL", action="append", help=about)
    about = "GeoJSON files, such as NAME.trust.geojson"
    sub.add_argument("--overlay", dest="overlays", metavar="FILE", nargs="+", action="extend", help=about)
    add_own(sub, _VIEW)

    steps = Commands(commands.add("study", "", "create, serve and analyse a blinded reader study"))
    results = ("output_dir", "overwrite")
    about = "mix real and generated images for each reader"
    sub = steps.add("create", "study:create", about, "manifest", "dataset_dir", "device", *results)
    add_own(sub, _CREATE)

    serve = steps.add("serve", "study:serve", "print each reader's link, and take their answers")
    add_own(serve, _serving("8765"))
    analyse = steps.add("analyse", "study:analyse", "write the answers, their statistics and a report", *results)
    for sub in (serve, analyse):
        sub.add_argument("folder", metavar="STUDY", type=path, help="the folder that 'vstain study create' wrote")
