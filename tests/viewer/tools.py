"""Made-up overlays and studies, and servers on loopback. Every score in these tests is simulated."""

import io
import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image
from waitress.wasyncore import close_all

from monai_vstain.inferers.nuclei_files import NucleiWriter
from monai_vstain.models import WEIGHTS_FILE, MsrFacts, describe_network, write_facts
from monai_vstain.networks.compact_enlarger import CompactEnlarger
from monai_vstain.slides import TissueMask, open_slide, write_png
from monai_vstain.viewer.server import Server
from monai_vstain.viewer.study.plan import read_plan
from tests.helpers import save_scan, vstain

SYNTHETIC = {"synthetic": "true", "model": "registain compact 0123", "description": "Synthetic image"}
MARKUP = "=<img src=x onerror=boom()>"


def decoded(response):
    assert response.status_code == 200, response.text
    return np.asarray(Image.open(io.BytesIO(response.data)))


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def write_regions(path, *regions):
    """Each region is its rings and its properties."""
    features = [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}, "properties": properties}
        for rings, properties in regions
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}, indent=1))
    return path


def write_nuclei(path, shape, corners, side=12, **about):
    """Square nuclei at (x, y), through the writer that inference uses."""
    shapes = np.array([[y, x, side**2, side, side] for x, y in corners], float).reshape(-1, 5)
    with NucleiWriter(path, shape, None, None) as writer:
        writer.add((0, 0), shapes, [np.array(square(x, y, side), float) for x, y in corners])
        writer.finish(TissueMask(np.ones((1, 1), bool), shape), writer.frame, max(shape), about)
    return path


def write_results(folder, name, colour=(230, 160, 200), **summary):
    """A plain scan of 300 x 200 px, which is returned, with a stain of that colour and a flag in its corner."""
    slide = folder / f"{name}.ome.tif"
    if not slide.exists():
        pixels = np.full((2, 200, 300), 1000, np.uint16)
        pixels[:, :, :30], pixels[:, 0, 0] = 0, len(list(folder.iterdir()))
        save_scan(slide, pixels)
    about = SYNTHETIC | {"origin": open_slide(slide).origin}
    write_png(folder / f"{name}.stained.png", np.full((200, 300, 3), colour, np.uint8), (0.5, 0.5), about)
    write_regions(folder / f"{name}.trust.geojson", ([square(40, 40, 30)], {"name": "unsure"}))
    about |= {"verdict": "ok", "reason": "Why.", "expected_recall": 0.91, "input_size": [300, 200]}
    (folder / f"{name}.trust.json").write_text(json.dumps(about | summary))
    return slide


def write_enlarger(folder):
    """A run's folder with a tiny, untrained model for 2 µm/px."""
    torch.manual_seed(0)
    network = CompactEnlarger(8, 1)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.05)
    about = {"scales": [2, 4, 8], "degradation": "bicubic", "losses": ["pixel"], "mpp": 2.0}
    write_facts(folder, MsrFacts(bundle="msr", preset="compact", network=describe_network(network), **about))
    (folder / WEIGHTS_FILE).parent.mkdir()
    torch.save(network.state_dict(), folder / WEIGHTS_FILE)
    return folder


def picture(case, kind, shape=(48, 64)):
    """Red says which case it is, and green which kind; blue has no symmetry."""
    pixels = np.random.default_rng(case).integers(0, 256, (*shape, 3), np.uint8)
    pixels[..., 0], pixels[..., 1] = 20 + 20 * case, 200 if kind == "generated" else 100
    return pixels


def identity(pixels):
    """The case and kind of a :func:`picture`."""
    red, green, _ = pixels.mean(axis=(0, 1))
    return round((red - 20) / 20), "generated" if green > 150 else "real"


def write_cases(folder, count=4, ids=None, references=("Noncancerous", "Cancerous")):
    """Pairs whose files differ in every way that could tell them apart: name, format, metadata and size."""
    lines = ["id,real,generated,patient,reference,organ"]
    for n in range(count):
        Image.fromarray(picture(n, "real", (50, 66))).save(folder / f"real{n}.tif", description="scanner 7")
        write_png(folder / f"virtual{n}.png", picture(n, "generated"), (0.5, 0.5), SYNTHETIC)
        name = ids[n] if ids else f"case{n}"
        lines.append(f"{name},real{n}.tif,virtual{n}.png,P{n // 2},{references[n % len(references)]},<i>liver</i>")
    (folder / "cases.csv").write_text("\n".join(lines) + "\n")
    return folder / "cases.csv"


def create(manifest, *options, name="study"):
    folder = manifest.parent / name
    vstain("study", "create", "--manifest", manifest, "--output_dir", folder, "--simulated", *options)
    return folder, read_plan(folder)


@contextmanager
def in_thread(app, port=0):
    """The address of ``app``, by default on a free port. The end of the block cuts every connection."""
    with Server(port=port) as address:
        server = address.web_server(app)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield address.url
        finally:
            server.task_dispatcher.shutdown()
            server.trigger.pull_trigger(lambda: close_all(server._map))
            thread.join()


def seen(page, pane=0):
    """What a pane shows, once nothing is loading or moving."""
    page.wait_for_function(
        """() => document.querySelector('.pane') && !document.querySelector('.leaflet-zoom-anim, .leaflet-pan-anim') &&
        [...document.querySelectorAll('.leaflet-tile')].every((tile) => tile.matches('.leaflet-tile-loaded'))"""
    )
    return np.asarray(Image.open(io.BytesIO(page.locator(".pane").nth(pane).screenshot())).convert("RGB"))


def off_screen(page, selector):
    """The visible elements that do not lie wholly within the window."""
    return page.eval_on_selector_all(
        selector,
        """(all) => all.filter((element) => {
          const { left, top, right, bottom } = element.getBoundingClientRect();
          return element.checkVisibility() && Math.max(-left, -top, right - innerWidth, bottom - innerHeight) > 1;
        }).map((element) => element.outerHTML.slice(0, 80))""",
    )


@contextmanager
def command(*arguments):
    """The links that a serving command prints. It is killed, with no chance to tidy up, when the block ends."""
    words = [sys.executable, "-m", "monai_vstain.cli", *map(str, arguments)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = "".join(iter(lambda: re.sub(r"(?s)^Ctrl.*", "", process.stdout.readline()), ""))
            yield re.findall(r"http://\S+", printed)
        finally:
            process.kill()
