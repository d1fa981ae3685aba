"""All scores here are simulated."""

import csv
import json
import random
import re
import stat

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from monai_vstain import load_model
from monai_vstain.slides import open_slide, write_png
from monai_vstain.utils import InputError
from monai_vstain.viewer.study.answers import AnswerStore
from monai_vstain.viewer.study.app import study_app
from monai_vstain.viewer.study.form import Question, read_form
from monai_vstain.viewer.study.plan import Case, draw_trials, held, read_plan
from tests.helpers import disk_full_at, fails, stain, vstain
from tests.viewer.tools import create, decoded, identity, picture, write_cases, write_enlarger


def readers_of(folder):
    """For each reader, a function that makes requests below their link."""
    plan = read_plan(folder)
    client = study_app(folder, plan).test_client()
    return [
        lambda path, method="GET", token=reader.token, **body: client.open(
            f"/{token}/{path}", method=method, json=body or None
        )
        for reader in plan.readers
    ]


def answer(ask, position, *choices, comment="", seconds=1.0, method="POST"):
    return ask(f"trial/{position}", method, choices=choices, comment=comment, seconds=seconds)


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def stored(folder, plan, case, kind):
    return np.asarray(Image.open(folder / "images" / plan.cases[case].images[kind]))


def test_the_ready_made_forms_are_the_papers():
    forms = {name: read_form(name) for name in ("stain_quality", "image_quality", "diagnosis", "tile_class")}
    assert [[len(q.options) for q in form.questions] for form in forms.values()] == [[4] * 5, [5], [0], [2]]
    assert [name for name, form in forms.items() if form.side_by_side] == ["image_quality"]
    assert [name for name, form in forms.items() if form.timed] == ["diagnosis"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("questions: [{name: a, scale: [x, y]}]\nblind: true", "unknown key 'blind'"),
        ("questions: [{name: a, scale: [x, y]}]\nblinded: maybe", "write true or false"),
        ("questions: [{name: a, scale: [x, X]}]", "scale of question 'a' must list 2 to 9 different"),
        ("questions: [{name: a, scale: [x, y], reference: b}]", "write choices: for scale:"),
        ("title: Kidney: a pilot", "line 1: .*in quotation marks"),
        ("questions: [{name: a}]", "needs either a scale"),
        ("questions: [{name: a, scale: [x, y]}, {name: a, choices: [x, y]}]", "one name"),
        ("questions:\n- name: a\n  scale: [x, y]\n  name: b", "line 4: 'name' is repeated"),
        ("questions: [{name: a, scale: [“<10%”, “10%, patchy”]}]", "line 1: “ is a curly"),
        ("\ntitle: “Detail: glomeruli”", "line 2: “ is a curly"),
        ("title: Core #2", "line 1: YAML drops the text from #"),
        ("questions: [{name: a, choices: [A, B], about: pair}]", "use layout: side_by_side"),
        ("questions: [{name: a, scale: [x, y], unscored: [z]}]", "no step of its scale"),
        ("questions: [{name: a, scale: [x, N/A]}]", "fewer than two steps"),
        ("questions: [{name: a, choices: [x, y], margin: 5%}]", "take out its margin"),
        ("questions: [{name: a, scale: [x, y], margin: 5}]", "give one below 1"),
        ("questions: [{name: a, scale: [x, y], margin: -1}]", "a number above 0"),
        ("questions: [", "correct the YAML"),
        ("format_version: 2", "upgrade"),
        ("", "must hold keys"),
    ],
)
def test_a_faulty_form_is_named(text, message, tmp_path):
    (tmp_path / "form.yaml").write_text(text)
    with pytest.raises(InputError, match=f"form.yaml.*{message}"):
        read_form(tmp_path / "form.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_form_pasted_with_no_break_spaces_is_the_same_form(encoding, tmp_path):
    text = "title: A “halo” pilot # 1\n#2\nquestions:\n  - name: a\n    scale: [very poor, 'core #2']\n"
    (tmp_path / "plain.yaml").write_text(text)
    (tmp_path / "pasted.yaml").write_text(text.replace(" ", "\u00a0"), encoding)
    form = read_form(tmp_path / "pasted.yaml")
    assert form == read_form(tmp_path / "plain.yaml")
    assert (form.title, form.questions[0].options) == ("A “halo” pilot", ["very poor", "core #2"])


@pytest.mark.parametrize(
    ("options", "scores", "digits"),
    [
        ("0,1+,2+", [0, 1, 2], [0, 1, 2]),
        ("3 - good,2: fair,1 (poor)", [3, 2, 1], [3, 2, 1]),
        ("-1,0,+1", [-1, 0, 1], [1, 2, 3]),
        ("8,9,10", [8, 9, 10], [1, 2, 3]),
        ("0,1 to 5,6 or more", [1, 2, 3], [1, 2, 3]),
        ("0,1-5,many", [1, 2, 3], [1, 2, 3]),
        ("0,1+,2+,3+,Not assessable", [0, 1, 2, 3, None], [0, 1, 2, 3, 4]),
        ("1,2,3,nicht beurteilbar", [1, 2, 3, None], [1, 2, 3, 4]),
        ("N/A,Poor,Good", [None, 1, 2], [3, 1, 2]),
        ("Unreadable,Poor,Good,Cannot tell", [1, 2, 3, None], [1, 2, 3, 4]),
        ("Benign,Cannot tell,Malignant", [1, 2, 3], [1, 2, 3]),
    ],
)
def test_steps_that_are_numbered_keep_their_numbers(options, scores, digits):
    question = Question("a", "a", options.split(","), True, "")
    assert (question.scores, question.digits) == (scores, digits)


@pytest.mark.parametrize(("shown", "reference"), [("orgn", "reference"), ("organ", "referenz")])
def test_a_misspelt_column_in_a_form_is_refused(shown, reference, tmp_path):
    form = tmp_path / "form.yaml"
    form.write_text(f"show: [{shown}]\nquestions: [{{name: a, choices: [x, y], reference: {reference}}}]")
    with pytest.raises(SystemExit, match=r"nothing in a column '(orgn|referenz)'"):
        create(write_cases(tmp_path, 1), "--form", form)


@pytest.mark.parametrize("count", [2, 3, 10, 25])
def test_the_two_versions_stay_apart_and_no_place_or_turn_favours_a_kind(count):
    cases = [Case(str(n), "", {"real": "", "generated": ""}, None, {}, {}, {}) for n in range(count)]
    cases.append(Case("alone", "", {"real": ""}, None, {}, {}, {}))
    form, real_at, turns = read_form("tile_class"), [], {"real": [], "generated": []}
    for seed in range(300):
        trials = draw_trials(cases, form, random.Random(seed))
        assert sorted(trial[:2] for trial in trials) == sorted((n, (k,)) for n, c in enumerate(cases) for k in c.images)
        paired = [trial for trial in trials if trial.case < count]
        for case in range(count):
            first, second = (place for place, trial in enumerate(paired) if trial.case == case)
            assert second - first > count // 2
            assert paired[first].turn != paired[second].turn
        real_at.append([trial.kinds == ("real",) for trial in paired])
        for trial in paired:
            turns[trial.kinds[0]].append(trial.turn)
    assert np.abs(np.mean(real_at, axis=0) - 0.5).max() < 0.12
    assert all(stats.chisquare(np.bincount(found, minlength=8)).pvalue > 1e-3 for found in turns.values())


def test_a_seed_fixes_each_readers_own_order_but_no_name_or_link(tmp_path):
    manifest = write_cases(tmp_path, 6)
    (folder, one), (_, again), (_, other) = (
        create(manifest, "--seed", s, name=n) for s, n in zip("112", "abc", strict=True)
    )
    assert [reader.trials for reader in one.readers] == [reader.trials for reader in again.readers]
    assert one.readers[1].trials != one.readers[0].trials != other.readers[0].trials
    assert one.readers[0].token != again.readers[0].token
    assert one.cases[0].images != again.cases[0].images
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_reader_receives_nothing_but_pixels_that_tells_the_kinds_apart(tmp_path):
    folder, plan = create(write_cases(tmp_path))
    ask, received = readers_of(folder)[0], {"real": set(), "generated": set()}
    for position, trial in enumerate(plan.readers[0].trials):
        responses = [ask(f"trial/{position}"), ask(f"trial/{position}/0"), answer(ask, position, [0] * 5)]
        pixels, source = decoded(responses[1]), stored(folder, plan, trial.case, trial.kinds[0])
        assert identity(pixels) == (trial.case, trial.kinds[0])
        assert np.array_equal(pixels, np.rot90(source[:, ::-1] if trial.turn >= 4 else source, trial.turn))
        assert responses[2].json == {"answered": position + 1}
        data = responses[1].data
        assert len(data) == 54 + 48 * 64 * 3  # A header and pixels: there is no room for metadata.
        header = data[:18] + data[26:54]  # All but the width and height, which the turn swaps.
        received[trial.kinds[0]].add((responses[0].text, header, *(str(response.headers) for response in responses)))
    assert len(received["real"]) == 1
    assert received["real"] == received["generated"]
    assert not any(word in ask("study").text for word in ("case0", "real", "generated", ".png", "seed"))


def test_a_blinded_pair_has_its_real_image_on_either_side(tmp_path):
    (tmp_path / "form.yaml").write_text("layout: side_by_side\nquestions: [{name: real, choices: [no, yes]}]")
    folder, plan = create(write_cases(tmp_path), "--form", tmp_path / "form.yaml", "--readers", 1)
    (ask,), lefts = readers_of(folder), []
    assert plan.form.questions[0].options == ["no", "yes"]
    for position in range(4):
        assert ask(f"trial/{position}").json["captions"] == ["A", "B"]
        left, right = (identity(decoded(ask(f"trial/{position}/{side}"))) for side in (0, 1))
        assert left[0] == right[0]
        lefts.append(left[1])
        answer(ask, position, [left[1] == "real"], [right[1] == "real"])
    assert sorted(lefts) == ["generated"] * 2 + ["real"] * 2
    vstain("study", "analyse", folder)
    rows = table(folder / "results/answers.csv")
    assert {(row["kind"], row["answer"]) for row in rows} == {("real", "yes"), ("generated", "no")}


def test_a_reader_reaches_neither_the_key_nor_another_readers_answers_nor_other_trials(tmp_path):
    folder, plan = create(write_cases(tmp_path), "--form", "tile_class")
    first, second, _ = readers_of(folder)
    for position in range(2):
        answer(first, position, [1], comment="mine alone")
    assert first("trial/1").json["earlier"] == {"choices": [[1]], "comment": "mine alone"}
    assert (second("study").json["answered"], second("trial/0").json["earlier"]) == (0, None)
    assert not any(
        other.token in second("study").text or other.name in second("study").text for other in plan.readers[::2]
    )
    files = ["study.json", "answers.sqlite", f"images/{plan.cases[0].images['real']}", "results/answers.csv"]
    assert {first(prefix + name).status_code for name in files for prefix in ("", "assets/", "assets/../")} == {404}
    assert [first(f"trial/{position}/0").status_code for position in range(4)] == [409, 200, 200, 409]
    assert first("trial/2/1").status_code == 404
    assert first("study", token="0" * 32).status_code == 403


def test_answers_are_checked_resent_safely_and_revised_only_on_purpose(tmp_path):
    folder, _ = create(write_cases(tmp_path), "--form", "tile_class")
    ask, store = readers_of(folder)[0], AnswerStore(folder)
    assert {answer(ask, 0, *bad).status_code for bad in ([[2]], [[-1]], [[None]], [["0"]], [[0, 0]], [], [0])} == {400}
    assert answer(ask, 0, [0], seconds=-1).status_code == answer(ask, 0, [0], comment="x" * 2001).status_code == 400
    assert answer(ask, 1, [0]).status_code == answer(ask, 99, [0]).status_code == 409
    assert store.is_empty()
    assert [answer(ask, 0, [0], seconds=5).json for _ in range(2)] == [{"answered": 1}] * 2
    assert not store.of("reader 1")[0].revised
    assert answer(ask, 0, [1]).status_code == 409  # A second window must not change it unawares.
    assert answer(ask, 0, [1], method="PUT", comment="\ud800").status_code == 200
    assert store.of("reader 1")[0][:5] == ([[1]], "?", 5, False, True)


def test_an_answer_that_cannot_be_stored_is_not_acknowledged(tmp_path):
    folder, _ = create(write_cases(tmp_path), "--form", "tile_class")
    ask = readers_of(folder)[0]
    with disk_full_at(100):
        response = answer(ask, 0, [0])
    assert (response.status_code, "sqlite" in response.text, ask("study").json["answered"]) == (503, False, 0)


def test_a_timed_diagnosis_is_scored_against_the_reference(tmp_path, capsys):
    manifest = write_cases(tmp_path, 6, references=("polyp", "Adenoma", "carcinoma"))
    folder, _ = create(manifest, "--form", "diagnosis", "--readers", "A,B")
    assert "Adenoma; carcinoma; polyp. The column 'reference' has the right one for 6 of 6" in capsys.readouterr().out
    ask = readers_of(folder)[0]
    for position in range(12):
        case, kind = identity(decoded(ask(f"trial/{position}/0")))
        if case == 5:
            ask(f"trial/{position}/0")  # As when a reader closes the page, and comes back.
        wrong = (case, kind) == (0, "generated")
        answer(ask, position, [0 if wrong else (case + 2) % 3], seconds=5 + case + (kind == "generated") * case**2)
    assert answer(ask, 11, [0], method="PUT").status_code == ask("trial/11/0").status_code == 409
    vstain("study", "analyse", folder)
    assert "B has answered 0 of 12" in capsys.readouterr().out
    found = {(row["statistic"], row["kind"]): row for row in table(folder / "results/statistics.csv")}
    assert [float(found["accuracy", kind]["value"]) for kind in ("real", "generated")] == pytest.approx([1, 5 / 6])
    assert float(found["versions_kappa", ""]["value"]) == pytest.approx((5 / 6 - 1 / 3) / (1 - 1 / 3))
    assert float(found["seconds_paired_t", ""]["p"]) == pytest.approx(stats.ttest_1samp(np.arange(5) ** 2, 0).pvalue)
    assert {row["simulated"] for row in found.values()} == {"True"}
    assert "--overwrite" in fails("study", "analyse", folder)


def test_images_without_a_partner_all_get_one_size_and_pixel_size(tmp_path):
    write_png(tmp_path / "a.png", picture(0, "real", (100, 132)), (0.25, 0.25))
    write_png(tmp_path / "b.png", picture(1, "generated", (48, 64)), (0.5, 0.5))
    Image.fromarray(picture(2, "real", (49, 65))).save(tmp_path / "c.png")
    (tmp_path / "cases.csv").write_text("real,generated\na.png,\n,b.png\nc.png,\n")
    folder, plan = create(tmp_path / "cases.csv")
    assert {Image.open(path).size for path in (folder / "images").iterdir()} == {(64, 48)}
    assert [case.mpp for case in plan.cases] == [None] * 3  # A scale bar on some would tell.
    assert "side by side" in fails("study", "create", "--manifest", tmp_path / "cases.csv", "--form", "image_quality")


def test_regions_middles_and_a_pass_through_jpeg(tmp_path):
    manifest = write_cases(tmp_path, 1)
    manifest.write_text("real,generated,Real region,generated_region\nreal0.tif,virtual0.png,2 4 30 20,30 0 34 40\n")
    assert "--field_size" in fails("study", "create", "--manifest", manifest, "--output_dir", tmp_path / "study")
    folder, plan = create(manifest, "--field_size", 16)
    assert np.array_equal(stored(folder, plan, 0, "real"), picture(0, "real", (50, 66))[6:22, 9:25])
    exact = picture(0, "generated")[12:28, 39:55]
    assert np.array_equal(stored(folder, plan, 0, "generated"), exact)
    folder, plan = create(manifest, "--field_size", 16, "--jpeg_quality", 50, "--overwrite")
    assert np.abs(stored(folder, plan, 0, "generated").astype(int) - exact).mean() > 5
    assert len(list((folder / "images").iterdir())) == 2


def test_a_model_generates_the_images_of_held_out_rows(run_folder, pairs, tmp_path):
    vstain("study", "create", "--manifest", pairs, "--model", run_folder, "--output_dir", tmp_path / "s", "--simulated")
    plan = read_plan(tmp_path / "s")
    assert [(case.id, case.mpp) for case in plan.cases] == [("f4", 0.5)]
    expected = load_model(run_folder).predict_region(pairs.parent / "af4.ome.tif", (0, 0), (96, 192))
    assert np.array_equal(stored(tmp_path / "s", plan, 0, "generated"), expected.transpose(1, 2, 0))
    assert np.array_equal(
        stored(tmp_path / "s", plan, 0, "real"), open_slide(pairs.parent / "he4.png").read().transpose(1, 2, 0)
    )


def test_an_enlarger_gets_a_reduced_copy_of_each_real_image(tmp_path):
    real = np.rint(stain((259, 262)).transpose(1, 2, 0) * 255).astype(np.uint8)
    write_png(tmp_path / "high.png", real, (0.25, 0.25))
    (tmp_path / "cases.csv").write_text("image\nhigh.png\n")
    folder, plan = create(
        tmp_path / "cases.csv", "--model", write_enlarger(tmp_path / "model"), "--form", "image_quality"
    )
    assert np.array_equal(stored(folder, plan, 0, "real"), real[:256, :256])
    low = np.asarray(Image.fromarray(real[:256, :256]).resize((32, 32), Image.Resampling.BICUBIC))
    expected = load_model(tmp_path / "model").predict(low.transpose(2, 0, 1), mpp=2.0).transpose(1, 2, 0)
    assert np.abs(stored(folder, plan, 0, "generated").astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("a,virtual0.png,real0.tif,,", "", "line 2: .*is listed as real"),
        ("a,real0.tif,absent.png,,", "", "no such file"),
        ("a,,,,", "", "names no image"),
        ("a,real0.tif,virtual0.png,,\na,real1.tif,virtual1.png,,", "", "stands twice"),
        ("a,real0.tif,virtual0.png,benign,", "--form tile_class", "write one of Noncancerous, Cancerous"),
        ("a,real0.tif,virtual0.png,benign,", "--form diagnosis", "has 1 different values"),
        ("a,real0.tif,virtual0.png,,0 0 67 50", "", "within its 66 x 50 px"),
        ("a,real0.tif,virtual0.png,,", "--field_size 49", "less than --field_size"),
        ("a,real0.tif,virtual0.png,,", "--form quality", "no such form"),
        ("a,real0.tif,virtual0.png,,", "--readers A,a", "different names"),
        ("a,real0.tif,cut.png,,", "", "truncated"),
    ],
)
def test_bad_input_leaves_no_study(rows, options, message, tmp_path):
    manifest = write_cases(tmp_path, 2)
    (tmp_path / "cut.png").write_bytes((tmp_path / "virtual0.png").read_bytes()[:900])
    manifest.write_text(f"id,real,generated,reference,real_region\n{rows}\n")
    with pytest.raises(SystemExit, match=message):
        create(manifest, *options.split())
    assert not list(tmp_path.glob("study/*"))


def test_answers_other_files_and_a_served_study_are_never_replaced(tmp_path):
    manifest = write_cases(tmp_path)
    folder, _ = create(manifest, "--form", "tile_class")
    again = "study", "create", "--manifest", manifest, "--output_dir"
    assert "--overwrite" in fails(*again, folder)
    assert "a folder of its own" in fails(*again, tmp_path, "--overwrite")
    assert "no answers yet" in fails("study", "analyse", folder)
    assert "holds no study.json" in fails("study", "serve", tmp_path)
    with held(folder):
        assert "is serving" in fails(*again, folder, "--overwrite")
    answer(readers_of(folder)[0], 0, [0])
    assert "never replaced" in fails(*again, folder, "--overwrite")
    (tmp_path / "form.yaml").write_text("show: [Generated]\nquestions: [{name: a, scale: [x, y]}]")
    assert "would unblind" in fails(*again, tmp_path / "new", "--form", tmp_path / "form.yaml")
    vstain("study", "analyse", folder)  # One answer is enough for a report.
    assert "reader 1 has answered 1 of 8" in (folder / "results/report.html").read_text()


def analysed(folder, form, options, count=8, readers=2):
    """The report's text and the two tables. ``options`` gives a reader's choices and comment, or None to stop."""
    (folder / "form.yaml").write_text(form)
    folder, plan = create(write_cases(folder, count), "--form", folder / "form.yaml", "--readers", readers)
    for number, (reader, ask) in enumerate(zip(plan.readers, readers_of(folder), strict=True)):
        for position, trial in enumerate(reader.trials):
            if choices := options(number, position, trial):
                assert answer(ask, position, choices, comment="B is blurred" * (not position)).status_code == 200
    vstain("study", "analyse", folder)
    text = " ".join(re.sub("<[^>]*>", " ", (folder / "results/report.html").read_text()).split())
    statistics = {
        (row["statistic"], row["reader"], row["kind"]): row for row in table(folder / "results/statistics.csv")
    }
    return text, statistics, table(folder / "results/answers.csv")


def test_a_choice_between_a_and_b_is_about_the_pair_and_comments_are_unblinded(tmp_path, capsys):
    form = "layout: side_by_side\nquestions: [{name: better, choices: [Image A, Image B, A and B are alike]}]"
    text, found, rows = analysed(tmp_path, form, lambda reader, position, trial: [trial.kinds.index("real")])
    assert "Image A = image A; Image B = image B; A and B are alike = neither." in capsys.readouterr().out
    assert "judged worse" in text
    assert "real preferred, 16 of 16 (95% interval 51% to 100%; p 0.008)" in text  # Four patients, and 2 / 2 ** 8.
    assert "Image A 8 0 Image B 0 8 A and B are alike 0 0" in text
    assert float(found["preferred", "", "real"]["p_groups"]) == 2 / 2**4
    assert (len(rows), {row["chosen"] for row in rows}) == (16, {"real"})
    assert rows[0]["kind_of_b"] == read_plan(tmp_path / "study").readers[0].trials[0].kinds[1]
    assert f"(A was {rows[0]['kind_of_a']}, B was {rows[0]['kind_of_b']}): B is blurred" in text


def test_a_reader_who_stops_half_way_counts_and_differences_agree_with_the_means(tmp_path):
    def options(reader, position, trial):
        return position < (16, 9)[reader] and [(trial.case + 2 * reader + (trial.kinds[0] == "real")) % 4]

    text, found, _ = analysed(tmp_path, "questions: [{name: a, scale: [w, x, y, z], margin: 0.5}]", options)
    assert "Unfinished." in text
    for reader, name, answers in (("", "paired_t", 25), ("reader 2", "partly_paired_t", 9)):
        real, generated = (found["mean", reader, kind] for kind in ("real", "generated"))
        assert int(real["n"]) + int(generated["n"]) == answers
        difference = float(generated["value"]) - float(real["value"])
        assert float(found[name, reader, ""]["value"]) == pytest.approx(difference)
    assert "n = 8 cases, by 2 readers" in text


def test_a_step_without_a_score_is_counted_apart_and_keeps_a_stain_from_passing(tmp_path, capsys):
    def options(reader, position, trial):
        return [4 if trial.kinds[0] == "generated" and trial.case < 2 else 2]

    form = "questions: [{name: her2, scale: [0, 1+, 2+, 3+, Not assessable], margin: 0.5}]"
    text, found, _ = analysed(tmp_path, form, options)
    assert "0 = 0; 1+ = 1; 2+ = 2; 3+ = 3; Not assessable = no score." in capsys.readouterr().out
    assert [found["mean", "", "generated"][key] for key in ("value", "n", "left_out")] == ["2.0", "12", "4"]
    assert "0 0 0 0 1+ 1 0 0 2+ 2 16 12 3+ 3 0 0 Not assessable none 0 4" in text
    assert "does not show" in text
    assert "more often got no score" in text


@pytest.mark.parametrize(
    ("count", "loss", "better", "headline"),
    [
        (8, 0, "higher", "were non-inferior"),
        (4, 0, "higher", "does not show"),
        (8, 1, "higher", "judged worse"),
        (8, 1, "lower", "were non-inferior"),
    ],
)
def test_the_report_opens_with_the_test_against_the_margin(count, loss, better, headline, tmp_path):
    form = f"questions: [{{name: a, scale: [x, y, z], margin: 0.5, better: {better}}}]"
    text, *_ = analysed(tmp_path, form, lambda _, __, trial: [2 - loss * (trial.kinds[0] == "generated")], count, 1)
    assert headline in text.partition("Next:")[0]


def test_a_study_of_the_first_format_goes_on_and_is_analysed(tmp_path):
    question = {"name": "a", "text": "a", "options": ["0", "1+", "Not assessable"], "ordered": True, "reference": ""}
    form = {"title": "Old", "instructions": "", "side_by_side": True, "blinded": True, "timed": False, "show": []}
    folder, _ = create(write_cases(tmp_path, 2), "--form", "preference", "--readers", 1)
    stored = json.loads((folder / "study.json").read_text())
    (folder / "study.json").write_text(
        json.dumps(stored | {"format_version": 1, "form": form | {"questions": [question]}})
    )
    assert answer(readers_of(folder)[0], 0, [1], [2]).json == {"answered": 1}
    vstain("study", "analyse", folder)
    assert [row["score"] for row in table(folder / "results/answers.csv")] == ["1", ""]
