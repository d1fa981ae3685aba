"""A reader's page and the report in headless Chromium. All scores are simulated."""

import csv
import re
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest

from monai_vstain.viewer.study.answers import AnswerStore
from monai_vstain.viewer.study.app import study_app
from tests.browser import expect
from tests.helpers import vstain
from tests.viewer.tools import MARKUP, command, create, identity, in_thread, off_screen, seen, write_cases

PAIR = "layout: side_by_side\nquestions: [{name: sharp, scale: [Poor, Good]}]"


@contextmanager
def reading(page, folder, form, count=2, **cases):
    """One reader at the first image of a study, by a ready-made form or by the text of one. Gives the answers."""
    if ":" in form:
        (folder / "form.yaml").write_text(form)
        form = folder / "form.yaml"
    folder, plan = create(write_cases(folder, count, **cases), "--form", form, "--readers", "A")
    with in_thread(study_app(folder, plan)) as address:
        page.goto(f"{address}/{plan.readers[0].token}/")
        page.get_by_role("button", name="Start").click()
        at(page, 1)
        yield lambda: AnswerStore(folder).of("A")


def at(page, number):
    expect(page.locator("#count")).to_have_text(re.compile(rf"^{number} of \d+$"))
    expect(page.locator("#comment")).to_be_enabled()


def chosen(page):
    return page.locator("#questions [aria-pressed=true]")


def lose_next_reply(page):
    page.route("**/trial/*", lambda route: route.fetch() and route.abort(), times=1)


def shown(page, number):
    at(page, number)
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
        page.keyboard.press("Control+Enter" if comment else "Enter")

    with command("study", "serve", folder, "--port", 0) as links:
        page.goto(links[0])
        expect(page.locator("#reader")).to_have_text("=A<b>")
        expect(page.locator("#simulated")).to_be_visible()
        page.keyboard.press("Enter")
        shown(page, 1)
        page.keyboard.type("44")
        page.keyboard.press("Enter")  # Three questions are open, so nothing is sent.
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
        page.keyboard.type("/f t\n")
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_have_text("2 of 22")
    answer = AnswerStore(folder).of("A")[0]
    assert (answer.choices, answer.interrupted) == ([[5]], False)
    assert 600 <= answer.seconds < 900


def test_a_named_pair_is_scored_by_mouse(page, tmp_path):
    with reading(page, tmp_path, "image_quality", 1):
        assert shown(page, 1) == (0, "real")
        expect(page.locator(".caption")).to_have_text(["Real", "Generated"])
        page.get_by_role("button", name="slight differences").click()
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#heading")).to_have_text("Thank you")
    vstain("study", "analyse", folder := tmp_path / "study")
    assert ',generated,quality,"Keeps it, with slight differences",4,' in (folder / "results/answers.csv").read_text()


def test_grades_from_zero_are_typed_and_scored_as_themselves(page, tmp_path):
    with reading(page, tmp_path, "questions: [{name: fibrosis, scale: [0, 1, 2, 3]}]", 1):
        for number in (1, 2):
            page.keyboard.type("0" if shown(page, number)[1] == "real" else "24")  # There is no grade 4.
            expect(page.locator("#questions kbd")).to_have_text(list("0123"))
            page.keyboard.press("Enter")
        expect(page.locator("#heading")).to_have_text("Thank you")
    vstain("study", "analyse", folder := tmp_path / "study")
    answers, statistics = ((folder / f"results/{name}.csv").read_text() for name in ("answers", "statistics"))
    assert set(re.findall(r"(\w+),fibrosis,(\d),(\d)", answers)) == {("real", "0", "0"), ("generated", "2", "2")}
    assert dict(re.findall(r"fibrosis,mean,A,,(\w+),1,([\d.]+)", statistics)) == {"real": "0.0", "generated": "2.0"}


def test_what_was_entered_survives_a_reload_and_going_back_and_enter_is_a_new_line(page, tmp_path):
    with reading(page, tmp_path, "tile_class") as answers:
        page.keyboard.type("1\n")
        at(page, 2)
        page.keyboard.type("2cfold\nb 1 p")
        page.reload()
        page.get_by_role("button", name="Go on with 2").click()
        at(page, 2)
        page.keyboard.press("b")
        at(page, 1)
        expect(chosen(page)).to_have_text("1Noncancerous")
        page.keyboard.press("Enter")
        at(page, 2)
        expect(chosen(page)).to_have_text("2Cancerous")
        expect(page.locator("#comment")).to_have_value("fold\nb 1 p")
        page.keyboard.press("Enter")
        at(page, 3)
        assert [(a.choices, a.comment, a.revised) for a in answers().values()] == [
            ([[0]], "", False),
            ([[1]], "fold\nb 1 p", False),
        ]
        assert "fold" not in page.evaluate("JSON.stringify(localStorage)")


def test_a_pause_says_saved_only_when_it_is_true(page, tmp_path):
    with reading(page, tmp_path, "tile_class"):
        page.keyboard.press("p")
        expect(page.locator("#small")).to_contain_text("so far are saved")
        page.keyboard.type("\n1p")
        expect(page.locator("#small")).to_contain_text("not saved yet")
    page.keyboard.type("\n\n")
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    page.keyboard.press("p")
    expect(page.locator("#small")).to_contain_text("not saved yet")
    expect(page.locator("#curtain")).not_to_contain_text("are saved")


def test_a_slow_save_locks_the_sheet_and_a_pause_during_it_lasts(page, tmp_path, monkeypatch):
    released, save = threading.Event(), AnswerStore.save
    monkeypatch.setattr(AnswerStore, "save", lambda *given: released.wait(30) and save(*given))
    with reading(page, tmp_path, "tile_class") as answers:
        page.keyboard.type("1\n2")
        expect(page.locator("#next")).to_contain_text("Saving")
        expect(chosen(page)).to_have_text("1Noncancerous")
        expect(page.locator("#comment")).to_be_disabled()
        page.keyboard.press("p")
        expect(page.locator("#small")).to_contain_text("still being saved")
        released.set()
        expect(page.locator("#comment")).to_be_enabled()
        expect(page.locator("#count")).to_have_text("1 of 4 done")
        expect(page.locator("#heading")).to_have_text("Paused")
        expect(page.locator("#small")).to_contain_text("so far are saved")
        assert answers()[0].choices == [[0]]


@pytest.mark.parametrize(("timed", "reload"), [(False, False), (False, True), (True, False)])
def test_a_change_after_a_lost_reply_is_a_revision_or_is_locked(timed, reload, page, tmp_path):
    with reading(page, tmp_path, f"timed: {timed}\nquestions: [{{name: a, choices: [x, y]}}]") as answers:
        lose_next_reply(page)
        page.keyboard.type("1\n")
        expect(page.locator("#problem")).to_contain_text("locked" if timed else "not saved yet")
        page.keyboard.type("2")
        if reload:
            page.reload()
            page.get_by_role("button", name="Start").click()
            at(page, 1)
        expect(chosen(page)).to_have_text("1x" if timed else "2y")
        page.keyboard.press("Enter")
        at(page, 2)
        assert (answers()[0].choices, answers()[0].revised) == (([[0]], False) if timed else ([[1]], True))


def test_in_a_long_list_the_keys_do_what_the_page_says(page, tmp_path):
    names = ["adenoma", "basal", "cyst", "polyp", *"efghijkl"]
    with reading(page, tmp_path, f"questions: [{{name: a, choices: [{', '.join(names)}]}}]") as answers:
        page.keyboard.type("12p")
        expect(page.locator("#heading")).to_have_text("Paused")
        page.keyboard.type("\ncseen")
        page.keyboard.press("Control+Enter")
        at(page, 2)
        page.keyboard.type("/pol")
        expect(page.locator("#back kbd")).to_be_hidden()
        page.keyboard.type("\n")
        expect(chosen(page)).to_have_text("4polyp")
        page.keyboard.type("b")
        at(page, 1)
        assert [(answer.choices, answer.comment) for answer in answers().values()] == [([[11]], "seen")]


def test_a_pair_with_a_long_title_fits_every_window(page, tmp_path):
    with reading(page, tmp_path, f"title: {'A long title ' * 12}\n{PAIR}", 1):
        for width, height in ((768, 1024), (400, 800), (1440, 900)):
            page.set_viewport_size({"width": width, "height": height})
            page.wait_for_function(
                """() => [...document.querySelectorAll('.pane')].every((pane) => {
                  const [outer, image] = [pane, pane.querySelector('img')].map((e) => e.getBoundingClientRect());
                  return Math.abs(image.x + image.width / 2 - outer.x - outer.width / 2) < 2 })"""
            )
            expect(page.locator(".caption")).to_have_text(["A", "B"])
            assert not off_screen(page, ".pane, .caption, header > *, #next")
            pane, sheet = (page.locator(part).last.bounding_box() for part in (".pane", "#sheet"))
            assert (sheet["y"] >= pane["y"] + pane["height"] - 1) == (width < height)


def test_a_preference_is_asked_once_of_the_pair(page, tmp_path):
    with reading(page, tmp_path, "preference", 1):
        expect(page.locator(".question b")).to_have_text(["Which image is better?"])
        page.keyboard.type(f"{1 if shown(page, 1)[1] == 'real' else 2}\n")
        expect(page.locator("#heading")).to_have_text("Thank you")
    vstain("study", "analyse", tmp_path / "study")
    assert "real preferred, 1 of 1" in (tmp_path / "study/results/report.html").read_text()
