"""The viewer in headless Chromium."""

import io
import re
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from monai_vstain.slides import write_png
from monai_vstain.viewer.live import Cohort
from monai_vstain.viewer.scene import open_scene
from monai_vstain.viewer.slide_app import cohort_app, slide_app
from tests.browser import expect
from tests.helpers import save_scan, scan
from tests.viewer.tools import (
    MARKUP,
    SYNTHETIC,
    command,
    in_thread,
    off_screen,
    seen,
    square,
    write_enlarger,
    write_nuclei,
    write_regions,
    write_results,
)


@contextmanager
def viewing(page, *slides, **options):
    scene = open_scene(slides, **options)
    with in_thread(slide_app(scene, "token")) as address:
        page.goto(f"{address}/token/")
        yield scene


def middle(page, pane=0):
    pixels = seen(page, pane)
    return pixels[len(pixels) // 2, pixels.shape[1] // 2].astype(int)


def count_of(colour, pixels):
    return int((np.abs(pixels.astype(int) - colour).max(axis=2) < 40).sum())


def enter(page, label, value):
    page.get_by_label(label, exact=True).first.fill(str(value))
    page.evaluate("document.activeElement.blur()")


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
    trust = write_regions(tmp_path / f"{MARKUP}.trust.geojson", ([square(200, 150, 80)], reason))
    with command("view", tmp_path / f"{MARKUP}.png", "--results", tmp_path, "--overlay", trust) as (link,):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", link)
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(link, headers={"Host": "other.test"}))
        page.goto(link)
        assert page.locator(".caption .clip").nth(1).get_attribute("title") == f"{MARKUP}.x2.png"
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

        under_overlay = int(before[1]) + 50, int(before[0]) - 50
        assert seen(page, 0)[under_overlay][1] < 170
        page.keyboard.press("o")
        assert seen(page, 0)[under_overlay][1] > 225
        assert np.abs(seen(page, 0)[440:620, 20:-20].astype(int) - 235).max() <= 2  # A border of tiles leaves no seam.
        page.reload()  # The address holds the place.
        assert spot(page, 1) == pytest.approx(zoomed, abs=2)
        page.keyboard.type("v2")
        expect(page.locator(".pane:visible .caption")).to_have_text([re.compile("^Generated")])
        assert spot(page, 1)[2] == pytest.approx(zoomed[2], abs=2)
        expect(page.locator("#notes")).to_be_hidden()


def test_the_viewer_stains_only_what_is_in_view(page, run_folder, tmp_path):
    slide = save_scan(tmp_path / "af.ome.tif", np.tile(scan((256, 256), 1), (1, 2, 40)))
    scene, asked = open_scene([slide], models=[run_folder], device="cpu"), []
    page.on("request", lambda request: "/pane/1/" in request.url and asked.append(request.url))
    with in_thread(slide_app(scene, "token")) as address:
        page.goto(f"{address}/token/")
        expect(page.locator(".caption").nth(1)).to_have_text("GeneratedVerdict unknownStained on demand")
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


def test_the_pointer_tells_two_overlays_of_one_kind_apart(page, tmp_path):
    write_png(tmp_path / "he.png", np.full((200, 200, 3), 235, np.uint8))
    files = [write_regions(tmp_path / f"{n}.geojson", ([square(0, 0, 200)], {"name": "tumour"})) for n in "ab"]
    with in_thread(slide_app(open_scene([tmp_path / "he.png"], overlays=files), "token")) as address:
        page.goto(f"{address}/token/")
        page.locator(".pane").hover()
        expect(page.locator("#readout")).to_contain_text("a.geojson: tumour b.geojson: tumour")


def test_a_damaged_verdict_shows_as_unknown_and_a_doubtful_transform_as_such(page, tmp_path):
    slide = write_results(tmp_path, "a")
    (tmp_path / "a.trust.json").write_text('{"verdict": "rev')
    write_png(tmp_path / "real.png", np.full((200, 300, 3), 200, np.uint8))
    (tmp_path / "t.json").write_text('{"moving_to_fixed": [[1, 0, 0], [0, 1, 0]], "confirmed": false}')
    with viewing(page, slide, tmp_path / "real.png", results=tmp_path, transform=tmp_path / "t.json"):
        expect(page.locator(".verdict")).to_contain_text(re.compile("Verdict unknown.*a.trust.json is damaged"))
        expect(page.locator("#notes")).to_contain_text("does not confirm")
        expect(page.locator(".caption")).to_have_text(["a.ome.tif", re.compile("unknown"), re.compile("in doubt")])


def test_the_address_holds_the_whole_view(page, tmp_path):
    with viewing(page, write_results(tmp_path, "a"), results=tmp_path):
        expect(page.locator(".verdict")).to_contain_text("Shows about 91% of the real nuclei")
        start = seen(page)
        page.get_by_text("TRITC").click()
        enter(page, "White point of DAPI", 3000)
        enter(page, "Hue of DAPI", "#ff00ff")
        enter(page, "Opacity", 0.3)
        page.keyboard.type("v")
        expect(page.locator(".pane:visible")).to_have_count(1)
        changed = seen(page)
        assert middle(page) == pytest.approx([85, 0, 85], abs=3)
        page.reload()
        assert np.abs(seen(page).astype(int) - changed).mean() < 0.5
        expect(page.get_by_label("TRITC", exact=True)).not_to_be_checked()
        page.evaluate("location.hash = ''")
        expect(page.locator(".pane:visible")).to_have_count(2)
        assert np.abs(seen(page).astype(int) - start).mean() < 0.5


def test_a_dim_scan_with_a_speck_starts_visible_and_each_slide_has_its_own_levels(page, tmp_path):
    pixels = (scan((256, 256), 1) // np.array([200, 4])[:, None, None]).astype(np.uint16)
    pixels[:, :16, :16] = 65535
    slides = [save_scan(tmp_path / f"{name}.ome.tif", pixels) for name in "ab"]
    with viewing(page, *slides):
        page.get_by_text("TRITC").first.click()
        dim, both = (seen(page, n)[250:400, 100:300].mean(axis=(0, 1)) for n in (0, 1))
        assert dim[2] > 30 > dim[0]
        assert both[0] > 30
        page.get_by_label("Black point of DAPI", exact=True).last.fill("60000")
        page.keyboard.press("Enter")
        assert [seen(page, n)[250:400, 100:300, 2].mean() for n in (0, 1)] == pytest.approx([dim[2], 0], abs=2)


def test_long_names_fit_small_windows_and_the_fit_follows_a_resize(page, tmp_path):
    name = "Patient_0042_" + "kidney_biopsy_" * 4 + "x"
    nuclei = write_nuclei(tmp_path / f"{name}.stained.nuclei.geojson", (200, 300), [(9, 9)])
    with viewing(page, write_results(tmp_path, name), results=tmp_path, overlays=[nuclei]):
        expect(page.locator(".caption .clip")).to_have_text(["Patient…ome.tif", "Patient…stained.png"])
        for width, height in ((800, 600), (400, 800), (768, 1024), (1440, 900)):
            page.set_viewport_size({"width": width, "height": height})
            page.keyboard.press("s")
            expect(page.locator("#side")).to_be_visible(visible=width in (400, 1440))
            page.wait_for_timeout(150)
            assert not off_screen(page, ".pane, .caption, header > *, header button")
            pixels = seen(page, 1).astype(int)
            rows, columns = np.nonzero(np.abs(pixels - (230, 160, 200)).max(axis=2) < 12)
            assert np.ptp(columns) / np.ptp(rows) == pytest.approx(1.5, abs=0.1)  # All of it, and as large as can be.
            assert max(np.ptp(rows) / pixels.shape[0], np.ptp(columns) / pixels.shape[1]) > 0.95


def test_real_and_virtual_nuclei_differ_in_colour_and_are_compared_and_filtered(page, tmp_path):
    slide, real = write_results(tmp_path, "a"), tmp_path / "he.png"
    write_png(real, np.full((200, 300, 3), 128, np.uint8), (0.5, 0.5))
    write_nuclei(tmp_path / "he.nuclei.geojson", (200, 300), [(100, 120), (200, 120)], 20)
    virtual = write_nuclei(tmp_path / "a.stained.nuclei.geojson", (200, 300), [(103, 120), (140, 90)], 20)
    virtual.write_text(
        re.sub(r'"id":(\d),', lambda m: f'{m[0]}"p_real":{(0.9, 0.2)[int(m[1]) - 1]},', virtual.read_text())
    )
    with viewing(page, slide, real, results=tmp_path) as scene:
        for title in ("Trust", "Virtual nuclei", "Real nuclei"):
            page.get_by_label(title).click()
        ours, theirs = (overlay.colour for overlay in scene.overlays[:3] if hasattr(overlay, "colour"))
        assert len({ours, theirs, (0, 128, 255), (255, 128, 0)}) == 4
        page.keyboard.type("13")
        both = count_of(ours, seen(page, 1))
        assert min(both, count_of(theirs, seen(page, 1))) > 100
        page.get_by_label("Real nuclei").click()
        both = count_of(ours, seen(page, 1))
        enter(page, "Probability of being real, at least", 0.5)
        assert count_of(ours, seen(page, 1)) == pytest.approx(both / 2, rel=0.2)
        page.get_by_label("Colour by").select_option("Probability of being real")
        assert count_of((189, 219, 61), seen(page, 1)) > 100  # 0.9 on the ramp.
        page.get_by_label("Invented and missing").click()
        assert min(count_of(colour, seen(page, 1)) for colour in ((255, 30, 30), (0, 90, 255))) > 100
        found = [scene.overlays[-1].at(np.array(point)) for point in ((110, 130), (150, 100), (210, 130))]
        assert found == [[], ["invented"], ["missing"]]


def test_tiles_come_back_after_a_cut_and_a_restart_is_named(page, tmp_path):
    scene = open_scene([write_results(tmp_path, "a")], results=tmp_path)
    with in_thread(slide_app(scene, "a" * 32)) as address:
        page.goto(f"{address}/{'a' * 32}/")
        before = seen(page, 1)
        page.context.set_offline(True)
        page.keyboard.type("o")
        page.keyboard.type("o")
        expect(page.locator("#error")).to_contain_text("offline")
        page.context.set_offline(False)
        expect(page.locator("#error")).to_be_hidden()
        assert np.array_equal(seen(page, 1), before)
    page.keyboard.type("v")
    expect(page.locator("#error")).to_contain_text("cannot be reached: it has stopped")
    with in_thread(slide_app(scene, "b" * 32), urlsplit(address).port):
        expect(page.locator("#error")).to_contain_text("The viewer was restarted")
        page.get_by_label("The new link").fill(f"{address}/{'b' * 32}/")
        page.wait_for_url("**/bbbb*/#flip=0")
        assert middle(page).sum() > 100


def test_a_result_that_is_replaced_while_open_is_shown_anew(page, tmp_path):
    with viewing(page, write_results(tmp_path, "a"), results=tmp_path):
        assert middle(page, 1) == pytest.approx([230, 160, 200], abs=3)
        write_results(tmp_path, "a", (90, 200, 90), verdict="review")
        expect(page.locator("#notes")).to_contain_text(re.compile("Changed while open: .*a.stained.png"))
        expect(page.locator(".verdict .badge")).to_have_text("Review")
        assert middle(page, 1) == pytest.approx([90, 200, 90], abs=3)


def test_a_slow_or_failing_model_leaves_the_input_and_abandoned_work_is_dropped(page, tmp_path, monkeypatch):
    write_png(tmp_path / "low.png", np.full((1024, 1024, 3), 200, np.uint8), (2.0, 2.0))
    released, asked, faults = threading.Event(), [], [RuntimeError("CUDA out of memory. \nAdvice")]

    def read(corner, size):
        asked.append(corner)
        released.wait(30)
        if faults:
            raise faults[0]
        return np.full((3, *size), 250, np.uint8)

    with viewing(page, tmp_path / "low.png", models=[write_enlarger(tmp_path / "model")], device="cpu") as scene:
        seen(page, 1)
        monkeypatch.setattr(scene.panes[1].slide.source, "read", read)
        for place in (64, 320, 576, 832):
            page.evaluate(f"location.hash = 'at={place},{place},3'")
            page.wait_for_timeout(200)
        expect(page.get_by_role("status")).to_contain_text("Generating")
        released.set()
        expect(page.locator("#error")).to_contain_text("The model failed (CUDA out of memory)")
        assert set(asked) == {(0, 0), (6144, 6144)}
        assert 60 < np.median(Image.open(io.BytesIO(page.locator(".pane").nth(1).screenshot())).convert("L")) < 120
        faults.clear()
        page.get_by_role("button", name="Try again").click()
        assert middle(page, 1) == pytest.approx([250] * 3, abs=3)
        expect(page.locator("#error")).to_be_hidden()


def test_the_readout_follows_a_pan_by_keys(page, tmp_path):
    write_png(tmp_path / "he.png", np.full((200, 600, 3), 235, np.uint8))
    nuclei = write_nuclei(tmp_path / "he.nuclei.geojson", (200, 600), [(290, 90), (440, 90)], 20)
    with viewing(page, tmp_path / "he.png", overlays=[nuclei]):
        page.evaluate("location.hash = 'at=300,100,0'")
        expect(page.locator("#where")).to_have_text("100%")
        page.locator(".pane").hover()
        expect(page.locator("#readout")).to_contain_text("id 1,")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#readout")).to_contain_text("id 2,")


def test_a_long_cohort_prints_whole_in_dark_letters(page, tmp_path):
    for number in range(20):
        (tmp_path / f"slide_{number}.trust.json").write_text("{}")
    with in_thread(cohort_app(Cohort(tmp_path), "token")) as address:
        page.goto(f"{address}/token/")
        expect(page.locator("#cohort .verdict")).to_have_count(20)
        page.emulate_media(media="print")
        expect(page.locator("#counts")).to_have_css("color", "rgb(17, 17, 17)")
        assert page.locator("#cohort").evaluate("(list) => list.scrollHeight === list.clientHeight")


def test_a_cohort_is_listed_worst_first_and_a_view_is_saved_with_its_marks(page, tmp_path):
    write_results(tmp_path, "a")
    write_results(tmp_path, "b", verdict="review")
    write_results(tmp_path, "c")
    write_results(tmp_path, MARKUP, verdict="review", input_fits=False)
    (tmp_path / "c.trust.json").unlink()
    with in_thread(cohort_app(Cohort(tmp_path), "token")) as address:
        page.goto(f"{address}/token/")
        expect(page.locator("#cohort a")).to_have_text([MARKUP, "b", "c", "a"])
        page.get_by_role("link", name="b", exact=True).click()
        expect(page.locator(".caption")).to_have_text(["GeneratedReviewb.stained.png"])
        expect(page.get_by_label("Trust")).to_be_checked()
        pane, bar = seen(page), page.locator(".scale div").bounding_box()["width"]
        with page.expect_download() as download:
            page.get_by_role("button", name="Save picture").click()
    saved = np.asarray(Image.open(download.value.path()).convert("RGB")).astype(int)[: len(pane)]
    assert np.abs(saved[100:-100, 20:-20] - pane[100:-100, 20:-20]).mean() < 1
    assert count_of((255, 194, 71), saved[8:28, 8:200]) > 2000  # The mark that it is generated.
    assert (saved[-16, 4:-4].min(axis=1) > 250).sum() == pytest.approx(bar, abs=2)
