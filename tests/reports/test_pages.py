"""Every kind of report, from made-up scores and simulated slides, in headless Chromium."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from monai_vstain.data import Row
from monai_vstain.engines.ecut.report import write_unpaired_report
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.registain.report import write_stain_report
from monai_vstain.reports import FieldPictures, ScoredField, field_reports, plots, write_comparison
from monai_vstain.reports.conclusion import Mark
from monai_vstain.reports.measures import SCORES
from tests.browser import expect
from tests.helpers import fails, painted, save_scan, save_stain, scattered, vstain
from tests.registration.sections import WHITE, label_free, section, write_table

LONG = "invasive adenocarcinoma, poorly differentiated"
PICTURE = np.full((700, 900, 3), 200, np.uint8)
BASELINE = {"psnr": 18, "ssim": 0.5, "delta_e": 9, "dye_r": 0.5, "nuclei_f1": 0.5, "sharpness": 0.5, "correlation": 0.9}
BASELINE |= {"nuclei_recall": 0.5, "nuclei_precision": 0.5, "structure": 0.9, "nuclei_kept": 0.9, "glass_kept": 0.9}
COUNTS = {"nuclei_real": 40, "nuclei_virtual": 38, "nuclei_missing": 5, "nuclei_invented": 3}
COUNTS |= {"nuclei_area_real": 30, "nuclei_area_virtual": 31}
ABOUT = {"model": "0123", "rows": "test", "notes": [], "checks": [], "fingerprint": "job"}
ABOUT["sources"] = {"Model": "/runs/" + "kidney_" * 12, "Manifest": "/data/pairs.csv"}


def fields(gain, extra=(), **scores):
    """Six patients' fields, each about ``gain`` better than its baseline."""
    made = []
    for n, noise in enumerate(np.random.default_rng(0).normal(0, 0.01, 6)):
        ours = {name: value * (1 + (gain + noise) * (-1) ** (name == "delta_e")) for name, value in BASELINE.items()}
        ours |= COUNTS | scores | {f"baseline_{name}": value for name, value in BASELINE.items()}
        pictures = None if n else FieldPictures.of(PICTURE, PICTURE, PICTURE)
        if pictures:
            pictures.extra = dict.fromkeys(extra, PICTURE)
        box = {"x": 0, "y": 0, "width": 900, "height": 700}
        made.append(ScoredField(n, Row({"id": f"f{n}", "group": f"P{n}"}, "", Path()), box, ours, n, pictures))
    return made


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Each page by a name."""
    folder = tmp_path_factory.mktemp("reports")
    history = [{"step": step, "score": step, "psnr": 30 - step} for step in range(3)]
    write_stain_report(folder / "good", fields(0.8), ABOUT, history=history, chosen_step=2)
    write_stain_report(folder / "bad", fields(-0.3, nuclei_recall=0.6, nuclei_precision=0.6), ABOUT)
    write_comparison(folder, ["bad", "good"])

    distances = {"model": 90, "tone_map": 20, "grey": 40}
    sets = {key: {"tiles": 9, "real_tiles": 9, "patch_distance": value} for key, value in distances.items()}
    about = {"distances": {"sets": sets, "network": None, "tile_px": 128}, "inverted": None, "method": "ecut"}
    about |= {"thresholds": [90, 90], "preparation": {"glass": None, "invert": False}, "background": [240] * 3}
    masks = "Masks of the input", "Masks of the stain"
    write_unpaired_report(folder / "collapsed", fields(-0.1, masks), ABOUT | about, {30: PICTURE}, [PICTURE])

    good = section(0, 256, 8)
    (folder / "slides").mkdir()
    save_stain(folder / "slides/pale.png", WHITE * (good / WHITE) ** 0.25)
    save_stain(folder / "slides/sound.png", np.concatenate([good[:, :128], WHITE * (good / WHITE)[:, 128:] ** 0.25], 1))
    vstain("qc", folder / "slides", "--output_dir", folder / "qc", "--field_size", 128)
    save_scan(folder / "af.ome.tif", label_free(good))
    pairs = [{"id": name, "input": "af.ome.tif", "target": f"slides/{name}.png"} for name in ("sound", "lost_7")]
    options = "--output_dir", folder / "pair", "--field_size", 128, "--aligned", "--jobs", 1
    fails("pair", "--manifest", write_table(folder / "pairs.csv", pairs), *options)

    rows = [
        {"image": save_stain(folder / f"c{n}.png", painted(scattered((48, 48), n))), "group": n // 2, "mpp": 0.5}
        | {"label": (LONG, "benign")[n % 2], "id": f"slide_{n}"}
        for n in range(12)
    ]
    options = "--folds", 2, "--field_size", 48, "--counter", "none", "--max_steps", 1, "--device", "cpu"
    vstain(
        "train", "stepff", "--manifest", write_table(folder / "c.csv", rows), "--output_dir", folder / "guess", *options
    )
    manifest = write_table(folder / "m.csv", [*rows[:2], rows[2] | {"image": "absent.png"}])
    fails("infer", "nuclei", "--input", manifest, "--output_dir", folder / "morphometry", "--device", "cpu")
    names = "good", "bad", "collapsed", "qc", "pair", "guess", "morphometry"
    return {name: next((folder / name).rglob("*.html")) for name in names} | {"comparison": folder / "report.html"}


@pytest.mark.parametrize(
    ("name", "level", "words"),
    [
        ("good", "good", "usable on data like these: it beats the linear colour map"),
        ("bad", "bad", "Do not use this model: it is worse than the linear colour map"),
        ("collapsed", "bad", "Do not use this model: training has collapsed"),
        ("guess", "bad", "commonest class"),
        ("comparison", "good", "Better than bad: good"),
        ("qc", "bad", "To check: pale"),
        ("pair", "bad", "1 pair failed, and cannot be used: lost_7"),
        ("morphometry", "doubtful", "because they failed: slide_2"),
    ],
)
def test_a_report_opens_with_its_conclusion_and_reads_on_a_phone(name, level, words, reports, page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(reports[name].as_uri())
    expect(page.locator(f"h1 + .conclusion.{level}")).to_contain_text(words)
    expect(page.locator(".sources")).to_contain_text("Slides: /" if name == "qc" else "Manifest: /")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    assert page.eval_on_selector_all("html, table", "(all) => all.every((e) => e.scrollWidth <= e.clientWidth + 1)")
    page.emulate_media(media="print")
    for selector, style, value in (
        (".swatch", "printColorAdjust", "exact"),
        ("figure", "breakInside", "avoid"),
        ("tr:has(th)", "breakAfter", "avoid"),
    ):
        assert set(page.eval_on_selector_all(selector, f"(all) => all.map((e) => getComputedStyle(e).{style})")) <= {
            value
        }


def test_the_card_and_the_summary_hold_the_conclusion_too(reports):
    run = reports["guess"].parent.parent
    headline = json.loads((run / "report/metrics.json").read_text())["conclusion"]["headline"]
    assert headline in (run / "docs/README.md").read_text()


@pytest.mark.parametrize(
    ("name", "ours", "groups", "words"),
    [
        ("psnr", [2, 3, 2.5, 2], "aaaa", "better"),
        ("delta_e", [2, 3, 2.5, 2], "aaaa", "worse"),
        ("psnr", [2, -3, 2.5, 0], "aaaa", "not clearly different"),
        ("sharpness", [2.4, 2.5, 2.6, 2.5], "aaaa", "worse"),
        ("psnr", [2], "a", "better, untested"),
        ("tint", [0.002] * 4, "aaaa", "not clearly different"),
        ("psnr", [2] * 20 + [-0.1] * 4, "a" * 20 + "bcde", "not clearly different"),
    ],
)
def test_marks_know_which_way_is_better_and_count_patients(name, ours, groups, words):
    assert Mark.of_fields(SCORES[name], ours, np.zeros(len(ours)), groups).words == words


def test_scores_are_marked_and_a_failure_enlarges_with_its_counts(reports, page):
    page.goto(reports["bad"].as_uri())
    expect(page.locator("tr", has_text="Dye r").first).to_contain_text("How well its haematoxylin")
    expect(page.locator("tr", has_text="Dye r").locator(".mark")).to_have_text("worse")
    expect(page.locator("tr", has_text="Colour difference")).to_be_hidden()
    expect(page.locator("h3 + p")).to_contain_text("Dye r: 0.351.")
    expect(page.locator("h3 + p")).to_contain_text("Nuclei: 40 real, 38 virtual, 5 missing, 3 invented.")
    page.get_by_alt_text("Real stain", exact=True).click()
    assert page.locator("dialog img").bounding_box()["width"] == 900


def test_only_the_worst_fields_stay_at_full_size_once_a_page_is_full(monkeypatch):
    monkeypatch.setattr("monai_vstain.engines.field_evaluator._FULL_SIZE_PIXELS", 2e6)
    evaluator, (first, second, *_) = FieldEvaluator([0]), fields(0)
    second.pictures, evaluator.scored = FieldPictures.of(PICTURE, PICTURE, PICTURE), [second, first]
    evaluator._drop_pictures()
    assert [(f.pictures.is_reduced, f.pictures.overview[0].shape[1]) for f in (first, second)] == [
        (False, 900),
        (True, 640),
    ]


def test_an_unpaired_page_starts_with_a_real_stain_and_puts_each_mask_under_its_picture(reports, page):
    page.goto(reports["collapsed"].as_uri())
    assert page.locator("img:visible").first.get_attribute("alt").startswith("Real stain")
    expect(page.get_by_text("Step 30")).to_be_hidden()
    for picture, mask in (
        ("Input, in false colour", "Masks of the input"),
        ("Virtual stain (synthetic)", "Masks of the stain"),
    ):
        above, below = (page.get_by_alt_text(text, exact=True).last.bounding_box() for text in (picture, mask))
        assert above["x"] == below["x"]


@pytest.mark.parametrize(
    ("name", "last", "captions"),
    [("qc", "sound_x136_y136_w112", ["Stain"]), ("pair", "sound_x128_y128_w128", ["Input", "Stain"])],
)
def test_a_dropped_field_is_outlined_and_listed_and_opens_with_its_measure(name, last, captions, reports, page):
    page.goto(reports[name].as_uri())
    assert set(page.eval_on_selector_all("rect", "(all) => all.map((e) => getComputedStyle(e).fill)")) == {
        "rgba(0, 0, 0, 0)"
    }
    expect(page.locator("tr", has_text=last)).to_contain_text("but must be at least 0.07")
    page.locator("rect.fault").last.click()
    expect(page.locator("dialog figcaption")).to_have_text(captions)
    expect(page.locator("dialog tr", has_text="Eosin").locator(".bad + td")).to_have_text("at least 0.07")
    page.get_by_role("button", name="Copy the id").click()
    assert page.evaluate("getSelection().toString()") == last


def test_morphometry_plots_densities_and_qc_lists_a_slide_that_is_poor_all_over(reports):
    assert (
        reports["morphometry"].read_text().count("measurements, by class") == 4
    )  # Density, area, distance, and all three.
    assert "<td>Most of it is poorly stained." in reports["qc"].read_text()


def test_labels_of_plots_are_plain_and_apart_and_the_choosing_score_comes_first(monkeypatch, tmp_path):
    drawn, pixels_of = [], plots.pixels_of

    def record(figure):
        pixels = pixels_of(figure)
        drawn.append({text.get_text(): text.get_window_extent() for text in figure.findobj(Text) if text.get_visible()})
        return pixels

    for module in (plots, field_reports):
        monkeypatch.setattr(module, "pixels_of", record)
    plots.curves([{"step": step, "score": step, "psnr": -step} for step in (1, 2)], {"psnr": "PSNR"}, 2)
    plots.box_plots({"Density": {f"{LONG} {n}": [1, 2, 3] for n in range(6)}})
    line = {"verdict": "well stained", "grade": "", "nuclear_fraction": 0.2, "eosin_intensity": 0.1}
    field_reports.write_qc_report(tmp_path / "qc.html", [], {}, (0.01, 0.07), None, [line], {})
    score, _, boxes, qc = drawn
    assert "The score that chose the weights" in score
    labels = [box for text, box in boxes.items() if text.startswith("invasive")]
    assert [box.count_overlaps(labels) for box in labels] == [1] * 6
    assert "0.01" in qc
    assert not any("$" in text for text in qc)
