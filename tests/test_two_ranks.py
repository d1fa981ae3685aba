"""Every bundle's training, and cohorts, on two gloo processes. Starting them is dear, so one launch runs it all."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from monai_vstain import load_model
from monai_vstain.slides import open_slide
from monai_vstain.utils.ranks import deal
from tests.helpers import save_scan, scan
from tests.registration.sections import read_table, write_table
from tests.trainings import trainings


def test_jobs_are_dealt_by_cost_and_empty_ones_in_turn():
    assert deal([3, 10, 4, 2], 2) == [[1], [0, 2, 3]]
    assert deal([0, 0, 0], 2) == [[0, 2], [1]]
    assert deal([5], 3) == [[0], [], []]


def launch(folder, jobs):
    """For each job, what the two ranks saw."""
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    options = "--nproc_per_node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", "tests.each_rank", folder / "jobs.json"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=900, env=environment, cwd=Path(__file__).parents[1]
    )
    assert done.returncode == 0, done.stderr
    ranks = [torch.load(folder / f"rank{rank}.pt", weights_only=True) for rank in (0, 1)]
    return {name: [rank[name] for rank in ranks] for name in jobs}


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def check_training(name, first, second, folder):
    assert (first.get("exit"), second.get("exit")) == (None, None), name
    assert not set(first["batches"]) & set(second["batches"]), name
    assert not same(first["first"], first["last"]), name
    assert same(first["all"], second["all"]), name
    assert same(first["result"], second["result"]), name
    assert [rank["printed"].count("Wrote ") for rank in (first, second)] == [1, 0], name
    assert load_model(folder / "runs" / name).facts.training["steps"] == 4


def check_staining(first, second, folder):
    written = [[n for n in range(5) if f"s{n}.stained.ome.tif" in rank["printed"]] for rank in (first, second)]
    assert sorted(written[0] + written[1]) == list(range(5))
    assert min(map(len, written)) == 2
    assert "bad.tif" in first["exit"]
    assert "exit" not in second
    model = load_model(folder / "runs/registain")
    for n in range(5):
        stained = open_slide(folder / f"stained/s{n}.stained.ome.tif").read().astype(int)
        assert np.abs(stained - model.predict(scan((64, 64), n), 0.5)).max() <= 1


def check_pairing(first, second, folder):
    done = [[n for n in (0, 2, 3) if f"f{n}: done" in rank["printed"]] for rank in (first, second)]
    assert sorted(done[0] + done[1]) == [0, 2, 3]
    assert all(done)
    assert ["Kept " in rank["printed"] for rank in (first, second)] == [True, False]
    assert {row["group"] for row in read_table(folder / "paired/manifest.csv")} == {"P0", "P2", "P3"}


def test_two_ranks_train_every_bundle_alike_and_share_cohorts(tmp_path):
    jobs, runs, slides = trainings(tmp_path), tmp_path / "runs", tmp_path / "slides"
    slides.mkdir()
    for n in range(5):
        save_scan(slides / f"s{n}.ome.tif", scan((64, 64), n))
    (slides / "bad.tif").write_text("no image")
    write_table(tmp_path / "raw.csv", [row for row in read_table(tmp_path / "pairs.csv") if row["id"] in "f0 f2 f3"])
    pair = ["pair", "--manifest", tmp_path / "raw.csv", "--output_dir", tmp_path / "paired", "--aligned", "true"]
    pair += ["--jobs", "1", "--mutual_information", "false", "--field_size", "64"]
    interrupted = jobs["nuclei"] | {"output_dir": runs / "interrupted"}
    more = {
        "stopped": interrupted | {"stop_at": 2},
        "resumed": interrupted,
        "stain": ["infer", runs / "registain", "--input", slides, "--output_dir", tmp_path / "stained"],
        "lone": ["infer", runs / "msr", "--input", tmp_path / "he0.png", "--mpp", "2", "--output_dir", tmp_path / "x8"],
        "classify": ["infer", runs / "stepff", "--input", tmp_path / "classes.csv", "--output_dir", tmp_path / "found"],
        "pair": pair,
        "refused": [*pair, "--min_tissue", "0.9"],
    }
    more["stain"] += ["--compression", "deflate"]
    seen = launch(tmp_path, jobs | more)

    for name in jobs:
        check_training(name, *seen[name], tmp_path)
    assert json.loads((runs / "registain/report/metrics.json").read_text())["fields"] == 5
    assert all("Interrupted" in rank["exit"] for rank in seen["stopped"])
    assert "Resuming from step 2" in seen["resumed"][0]["printed"]
    assert same(seen["resumed"][1]["result"], seen["nuclei"][0]["result"])

    check_staining(*seen["stain"], tmp_path)
    assert [("Wrote" in rank["printed"], "exit" in rank) for rank in seen["lone"]] == [(True, False), (False, False)]
    assert [row["id"] for row in read_table(tmp_path / "found/predictions.csv")] == [f"c{n}" for n in range(12)]
    check_pairing(*seen["pair"], tmp_path)
    assert ["another --min_tissue" in rank.get("exit", "") for rank in seen["refused"]] == [True, False]
