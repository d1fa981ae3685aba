"""The manual's commands, run as they stand on small simulated files, and with short trainings."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage

from tests.helpers import fails, save_scan, vstain, write_labelled
from tests.markers import write_sections
from tests.registration.sections import as_bytes, label_free, section
from tests.test_docs import ROOT, shown_commands

PAGES = "training evaluation inference trust markers unpaired recolouring pairing nuclei stepff msr qc study formats"
PAGES += " sharing inputs"


def save_slide(path, stain, mpp=0.5):
    pixels, per_cm = as_bytes(stain).transpose(1, 2, 0), 1e4 / mpp
    tifffile.imwrite(path, pixels, tile=(128, 128), resolution=(per_cm, per_cm), resolutionunit="CENTIMETER")


def moved_up(manifest, columns):
    table = pd.read_csv(manifest)
    return table.assign(**{column: f"{manifest.parent.name}/" + table[column] for column in columns})


def write_files(folder):
    (folder / "slides").mkdir()
    rows = []
    for n, split in enumerate(["train"] * 4 + ["val", "test"]):
        stain = section(n)
        save_slide(folder / f"slides/he{n}.tif", stain)
        save_scan(folder / f"af{n}.ome.tif", label_free(stain))
        rows.append({"input": f"af{n}.ome.tif", "target": f"slides/he{n}.tif", "group": f"P{n}", "split": split})
    pairs = pd.DataFrame(rows)
    tables = dict.fromkeys(("pairs", "lists", "test"), pairs) | {"slides": pairs[3:]}
    tables["scans"] = pairs.drop(columns="input").rename(columns={"target": "image"})
    tables["labelled"] = pairs.drop(columns=["target"]).assign(label=["a", "b"] * 3, split=["train"] * 4 + ["test"] * 2)
    for n in range(2):
        save_slide(folder / f"low{n}.tif", small := section(n, 128, 8), 4)
        save_slide(folder / f"high{n}.tif", ndimage.zoom(small, (1, 8, 8), order=1, grid_mode=True, mode="nearest"))
    tables["scan_pairs"] = pairs[3:5].assign(input=["low0.tif", "low1.tif"], target=["high0.tif", "high1.tif"])
    for name, columns in {"markers": ["target"], "several": ["target_ck", "target_tri"]}.items():
        (folder / name).mkdir()
        kinds = {column: (kind, []) for column, kind in zip(columns, ("markers", "trichrome"), strict=False)}
        tables[name] = moved_up(write_sections(folder / name, kinds), ["input", *columns])
    (folder / "labels").mkdir()
    tables["nuclei"] = moved_up(write_labelled(folder / "labels"), ["image", "instances"])
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    for name, source in {"slide.ome.tif": "af5.ome.tif", "he.svs": "slides/he5.tif", "low.tif": "low0.tif"}.items():
        shutil.copy(folder / source, folder / name)


def shortened(arguments):
    line = re.sub(r" --max_minutes \d+", "", " ".join(arguments))
    if arguments[0] == "train":
        line += " --max_steps 12" + {"stepff": " --folds 2", "msr": " --batch_size 1"}.get(
            arguments[1], " --patch_size 64"
        )
    return line.split()


def test_the_task_pages_work_as_written(tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    for page in (ROOT / f"docs/{name}.md" for name in PAGES.split()):
        for arguments in shown_commands(page):
            if "--graded" in arguments:
                fields = pd.read_csv("qc/qc.csv")
                well = fields.eosin_intensity > fields.eosin_intensity.median()
                fields.assign(grade=np.where(well, "well", "poor")).to_csv("graded.csv", index=False)
            if arguments[:2] == ["study", "analyse"]:
                assert "no answers" in fails(*arguments)
            elif arguments[0] != "view" and arguments[:2] != ["study", "serve"]:
                vstain(*shortened(arguments))
                assert "--output_dir" not in arguments or any(
                    Path(arguments[arguments.index("--output_dir") + 1]).iterdir()
                )
        for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(code, {})
