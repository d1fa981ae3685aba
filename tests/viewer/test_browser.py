"""The pages in headless Chromium. All scores are simulated. Screenshots go to pytest's temporary folders."""

import csv
import io
import re
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from monai_vstain.slides import write_png
from monai_vstain.viewer.scene import open_scene
from monai_vstain.viewer.slide_app import slide_app
from monai_vstain.viewer.study.answers import AnswerStore
from monai_vstain.viewer.study.app import study_app
from tests.helpers import save_scan, scan, vstain
from tests.viewer.tools import SYNTHETIC, command, create, identity, in_thread, square, write_cases, write_regions

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)
MARKUP = "=<img src=x onerror=boom()>"


def seen(page, pane):
    """What a pane shows, once nothing is loading or moving."""
    page.wait_for_function(
        """() => !document.querySelector('.leaflet-zoom-anim, .leaflet-pan-anim, .busy') &&
        [...document.querySelectorAll('.leaflet-tile')].every((tile) => tile.matches('.leaflet-tile-loaded'))"""
    )
    return np.asarray(Image.open(io.BytesIO(page.locator(".pane").nth(pane).screenshot())).convert("RGB"))


def spot(page, pane):
    """The middle and the width, on the screen, of the pure blue that a pane shows."""
    page.wait_for_timeout(350)
    pixels = seen(page, pane).astype(int)
    rows, columns = np.nonzero(pixels[..., 2] - pixels[..., :2].max(axis=2) > 150)
    return np.array([columns.mean(), rows.mean(), len(rows) ** 0.5])


def test_the_viewer_keeps_slides_of_two_sizes_together(page, tmp_path):
    pixels = np.full((400, 600, 3), 235, np.uint8)
    pixels[180:220, 300:340] = 0, 0, 255
    write_png(tmp_path / f"{MARKUP}.png", pixels, (0.5, 0.5))
    write_png(tmp_path / f"{MARKUP}.x2.png", pixels.repeat(2, 0).repeat(2, 1), (0.25, 0.25), SYNTHETIC)
    reason = {"classification": {"name": "<b>unsure</b>", "color": [255, 0, 0]}}
    write_regions(tmp_path / f"{MARKUP}.trust.geojson", ([square(200, 150, 80)], reason))
    with command("view", tmp_path / f"{MARKUP}.png", "--results", tmp_path) as (link,):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", link)
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(link, headers={"Host": "other.test"}))
        page.goto(link)
        expect(page.locator(".caption")).to_have_text([f"{MARKUP}.png", f"Generated{MARKUP}.x2.png"])
        expect(page.locator("#overlays")).to_contain_text("<b>unsure</b> (1)")

        page.get_by_role("button", name="20×").click()
        before = spot(page, 0)
        assert before[2] == pytest.approx(40, abs=1.5)
        expect(page.locator(".scale").first).to_have_text("50 µm")
        assert page.locator(".scale div").first.bounding_box()["width"] == pytest.approx(100)
        box = page.locator(".pane").nth(1).bounding_box()
        x, y = box["x"] + before[0] - 80, box["y"] + before[1]
        page.mouse.move(x, y)
        expect(page.locator("#readout")).to_contain_text("Trust: <b>unsure</b>")
        page.mouse.down()
        page.mouse.move(x + 30, y + 50, steps=3)
        page.mouse.up()
        assert spot(page, 0) == pytest.approx(before + np.array([30, 50, 0]), abs=1.5)
        page.mouse.wheel(0, -60)
        zoomed = spot(page, 0)
        assert zoomed[2] > 50
        assert spot(page, 1) == pytest.approx(zoomed, abs=2)
        page.screenshot(path=tmp_path / "viewer.png")

        under_overlay = int(before[1]) + 50, int(before[0]) - 50
        assert seen(page, 0)[under_overlay][1] < 170
        page.keyboard.press("o")
        assert seen(page, 0)[under_overlay][1] > 225
        assert np.abs(seen(page, 0)[440:620, 20:-20].astype(int) - 235).max() <= 2  # A border of tiles leaves no seam.
        page.reload()  # The address holds the place.
        assert spot(page, 1) == pytest.approx(zoomed, abs=2)
        page.keyboard.type("v2")
        expect(page.locator(".pane:visible .caption")).to_have_text([f"Generated{MARKUP}.x2.png"])
        assert spot(page, 1)[2] == pytest.approx(zoomed[2], abs=2)
        expect(page.locator("#notes")).to_be_hidden()


def test_the_viewer_stains_only_what_is_in_view(page, run_folder, tmp_path):
    slide = save_scan(tmp_path / "af.ome.tif", np.tile(scan((256, 256), 1), (1, 2, 40)))
    scene, asked = open_scene([slide], models=[run_folder], device="cpu"), []
    page.on("request", lambda request: "/pane/1/" in request.url and asked.append(request.url))
    with in_thread(slide_app(scene, "token")) as address:
        page.goto(f"{address}/token/")
        expect(page.locator(".caption").nth(1)).to_have_text("GeneratedStained on demand")
        expect(page.get_by_text("Zoom in to generate")).to_be_visible()
        assert not asked
        page.get_by_text("Zoom in to generate").click()
        expect(page.locator(".pane").nth(1).locator(".slide .leaflet-tile-loaded")).to_have_count(2)
        page.get_by_text("TRITC").click()
        page.wait_for_timeout(350)
        (red, green, _), (in_red, _, in_blue) = (seen(page, n)[300:380, 100:300].mean(axis=(0, 1)) for n in (1, 0))
        assert red > green + 20
        assert in_red < 10 < in_blue
        assert len(asked) == 2
        page.screenshot(path=tmp_path / "on_demand.png")


def shown(page, number):
    expect(page.locator("#count")).to_have_text(re.compile(rf"^{number} of \d+$"))
    pixels = seen(page, 0)
    middle = np.array(pixels.shape[:2]) // 2
    return identity(pixels[middle[0] - 20 : middle[0] + 20, middle[1] - 20 : middle[1] + 20])


def test_a_whole_study_survives_a_killed_server_and_keeps_text_as_text(page, tmp_path):
    folder, _ = create(write_cases(tmp_path, 2, ids=[MARKUP, "+1"]), "--readers", "=A<b>,B")
    given = {}

    def score(reader, number, comment=""):
        case, kind = shown(page, number)
        digits = given[reader, (MARKUP, "+1")[case], kind] = f"{3 if kind == 'real' else 2 - case}{number}123"
        page.keyboard.type(digits + f"c{comment}" * bool(comment))
        page.keyboard.press("Enter")

    with command("study", "serve", folder, "--port", 0) as links:
        page.goto(links[0])
        expect(page.locator("#reader")).to_have_text("=A<b>")
        expect(page.locator("#simulated")).to_be_visible()
        page.keyboard.press("Enter")
        shown(page, 1)
        page.keyboard.type("44")
        page.keyboard.press("Enter")  # Three questions are open, so nothing is sent.
        page.screenshot(path=tmp_path / "study.png")
        page.keyboard.type("444")
        page.keyboard.press("Enter")
        shown(page, 2)
        page.keyboard.press("b")
        score("=A<b>", 1, MARKUP)
        score("=A<b>", 2)
        shown(page, 3)
    assert AnswerStore(folder).answered("=A<b>") == 2
    score("=A<b>", 3)
    expect(page.locator("#problem")).to_contain_text("not saved yet")
    expect(page.locator("#count")).to_have_text("3 of 4")

    with command("study", "serve", folder, "--port", urlsplit(links[0]).port) as again:
        assert again == links
        page.keyboard.press("Enter")
        shown(page, 4)
        page.reload()
        page.get_by_role("button", name="Go on with 4 of 4").click()
        score("=A<b>", 4)
        expect(page.locator("#heading")).to_have_text("Thank you")
        page.goto(links[1])
        page.get_by_role("button", name="Start").click()
        for number in range(1, 5):
            score("B", number)
        expect(page.locator("#heading")).to_have_text("Thank you")

    vstain("study", "analyse", folder)
    with (folder / "results/answers.csv").open(newline="") as file:
        rows, stored = list(csv.DictReader(file)), {}
    for row in rows:
        key = row["reader"].removeprefix("'"), row["id"].removeprefix("'"), row["kind"]
        stored[key] = stored.get(key, "") + row["score"]
    assert stored == given
    assert (rows[0]["reader"], rows[0]["comment"], rows[0]["revised"]) == ("'=A<b>", f"'{MARKUP}", "True")
    assert {row["id"] for row in rows} == {f"'{MARKUP}", "'+1"}
    assert "\n=" not in (folder / "results/statistics.csv").read_text().replace(",", "\n")
    page.goto("about:blank")
    page.set_content((folder / "results/report.html").read_text())
    expect(page.locator("li", has_text="=A<b> on")).to_contain_text(MARKUP)
    expect(page.locator(".note").first).to_contain_text("SIMULATED")
    expect(page.locator("img")).to_have_count(6)


def test_a_long_list_of_diagnoses_by_keyboard_and_a_pause_that_does_not_count(page, tmp_path):
    names = [f"{letter} tumour" for letter in "abcdefghijk"]
    folder, plan = create(write_cases(tmp_path, 11, references=names), "--form", "diagnosis", "--readers", "A")
    with in_thread(study_app(folder, plan)) as address:
        page.clock.install()
        page.goto(f"{address}/{plan.readers[0].token}/")
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#shown")).to_have_text("organ: <i>liver</i>")
        expect(page.locator("#back")).to_be_hidden()
        page.clock.fast_forward(600_000)
        page.get_by_role("button", name="Pause").click()
        page.clock.fast_forward(3_600_000)
        page.keyboard.press("Enter")
        page.keyboard.press("f")
        page.screenshot(path=tmp_path / "diagnosis.png")
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_have_text("2 of 22")
    answer = AnswerStore(folder).of("A")[0]
    assert (answer.choices, answer.interrupted) == ([[5]], False)
    assert 600 <= answer.seconds < 900


def test_a_named_pair_is_scored_by_mouse(page, tmp_path):
    folder, plan = create(write_cases(tmp_path, 1), "--form", "image_quality", "--readers", "A")
    with in_thread(study_app(folder, plan)) as address:
        page.goto(f"{address}/{plan.readers[0].token}/")
        page.get_by_role("button", name="Start").click()
        assert shown(page, 1) == (0, "real")
        expect(page.locator(".caption")).to_have_text(["Real", "Generated"])
        page.get_by_role("button", name="slight differences").click()
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#heading")).to_have_text("Thank you")
    vstain("study", "analyse", folder)
    assert ',generated,quality,"Keeps it, with slight differences",4,' in (folder / "results/answers.csv").read_text()


def test_grades_from_zero_are_typed_and_scored_as_themselves(page, tmp_path):
    (tmp_path / "form.yaml").write_text("questions: [{name: fibrosis, scale: [0, 1, 2, 3]}]")
    folder, plan = create(write_cases(tmp_path, 1), "--form", tmp_path / "form.yaml", "--readers", "A")
    with in_thread(study_app(folder, plan)) as address:
        page.goto(f"{address}/{plan.readers[0].token}/")
        page.get_by_role("button", name="Start").click()
        for number in (1, 2):
            page.keyboard.type("0" if shown(page, number)[1] == "real" else "24")  # There is no grade 4.
            expect(page.locator("#questions kbd")).to_have_text(list("0123"))
            page.keyboard.press("Enter")
        expect(page.locator("#heading")).to_have_text("Thank you")
    vstain("study", "analyse", folder)
    answers, statistics = ((folder / f"results/{name}.csv").read_text() for name in ("answers", "statistics"))
    assert set(re.findall(r"(\w+),fibrosis,(\d),(\d)", answers)) == {("real", "0", "0"), ("generated", "2", "2")}
    assert dict(re.findall(r"fibrosis,mean,A,,(\w+),1,([\d.]+)", statistics)) == {"real": "0.0", "generated": "2.0"}


def test_the_pointer_tells_two_overlays_of_one_kind_apart(page, tmp_path):
    write_png(tmp_path / "he.png", np.full((200, 200, 3), 235, np.uint8))
    files = [write_regions(tmp_path / f"{n}.geojson", ([square(0, 0, 200)], {"name": "tumour"})) for n in "ab"]
    with in_thread(slide_app(open_scene([tmp_path / "he.png"], overlays=files), "token")) as address:
        page.goto(f"{address}/token/")
        page.locator(".pane").hover()
        expect(page.locator("#readout")).to_contain_text("a.geojson: tumour b.geojson: tumour")
