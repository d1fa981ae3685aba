import json
import shutil
import socket
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.measure import block_reduce

from monai_vstain import load_model
from monai_vstain.registration import Deformation, Registration, write_transform
from monai_vstain.slides import ArraySlide, open_slide, write_png
from monai_vstain.viewer.live import Cohort
from monai_vstain.viewer.panes import Pane
from monai_vstain.viewer.reduced import ReducedSlide
from monai_vstain.viewer.scene import open_scene
from monai_vstain.viewer.server import Server
from monai_vstain.viewer.slide_app import slide_app
from tests.helpers import fails, save_scan, scan, stain, vstain
from tests.viewer.tools import SYNTHETIC, decoded, square, write_enlarger, write_nuclei, write_regions, write_results

HE = np.rint(stain((300, 520)).transpose(1, 2, 0) * 255).astype(np.uint8)


def client_of(*slides, **options):
    return slide_app(open_scene(slides, **options), "token").test_client()


@pytest.fixture
def he(tmp_path):
    write_png(tmp_path / "he.png", HE, (0.5, 0.5))
    return tmp_path / "he.png"


def test_tiles_hold_the_slide_at_each_zoom_and_stop_at_its_edge(he):
    pane, client = open_scene([he]).panes[0], client_of(he)
    assert np.array_equal(pane.tile(0, 1, 0), HE[:256, 256:512])
    assert np.array_equal(pane.tile(0, 2, 1), HE[256:, 512:])
    assert np.abs(pane.tile(-2, 0, 0) - block_reduce(HE, (4, 4, 1), np.mean)).max() <= 0.5
    assert np.abs(decoded(client.get("/token/pane/0/0/1/0")).astype(int) - HE[:256, 256:512]).mean() < 2
    assert [client.get(f"/token/pane/0/{tile}").status_code for tile in ("0/3/0", "0/-1/0", "1/0/0")] == [204] * 3


def test_a_slide_without_a_pyramid_gets_levels_and_is_not_read_again_for_them():
    pixels = np.random.default_rng(0).integers(0, 60000, (2, 43, 9001), np.uint16)
    source = ArraySlide(pixels)
    slide = ReducedSlide(source)
    assert slide.levels == [(43, 9001), (6, 1126), (1, 141)]
    pane, source.array = Pane(slide, np.eye(3)), None
    assert (
        np.abs(slide.read(level=1)[:, :5, :-1] - block_reduce(pixels[:, :40, :9000], (1, 8, 8), np.mean)).max() <= 0.5
    )
    assert pane.tile(-4, 0, 0).shape == (3, 256, 3)


def test_channels_are_stretched_once_for_the_slide_and_can_be_switched(tmp_path):
    pixels = np.zeros((2, 256, 512), np.uint16)
    pixels[0, :, 128:256], pixels[0, :, 256:], pixels[1, 128:] = 40000, 10000, 300
    client = client_of(save_scan(tmp_path / "af.ome.tif", pixels))
    assert [channel["name"] for channel in client.get("/token/scene").json["panes"][0]["channels"]] == ["DAPI", "TRITC"]
    for address, colour in {
        "1/0?c=0,0,40000,0080ff": (0, 32, 64),
        "0/0?c=1,0,300,ff8000": (255, 128, 0),
        "0/0?levels": (0, 0, 0),
        "1/0?c=0,5000,15000,ff0000&c=1,0,1200,0000ff": (128, 0, 64),
    }.items():
        assert np.allclose(decoded(client.get(f"/token/pane/0/0/{address}"))[200, 200], colour, atol=2)


def test_a_finer_generated_slide_covers_the_same_area_and_says_what_it_is(he, tmp_path):
    (tmp_path / "out").mkdir()
    write_png(tmp_path / "out/he.x2.png", HE.repeat(2, 0).repeat(2, 1), (0.25, 0.25), SYNTHETIC)
    write_png(tmp_path / "out/he2.x2.png", HE)
    (tmp_path / "out/he.trust.json").write_text('{"verdict": "review", "reason": "It is out of focus."}')
    scene = open_scene([he], results=tmp_path / "out")
    assert [(pane.origin, pane.native_zoom) for pane in scene.panes] == [(None, 0), (SYNTHETIC["model"], 1)]
    assert np.array_equal(scene.panes[1].tile(0, 1, 0), scene.panes[0].tile(0, 1, 0))
    assert "Review he: It is out of focus." in scene.notes
    client = slide_app(scene, "token").test_client()
    assert [b"Synthetic" in client.get(f"/token/pane/{n}/0/0/0").data for n in (0, 1)] == [False, True]


def test_another_pixel_size_is_resampled_and_another_area_is_noted(he, tmp_path):
    finer = np.asarray(Image.fromarray(HE).resize((780, 450), Image.Resampling.BICUBIC))
    write_png(tmp_path / "finer.png", finer[:, :600], (1 / 3, 1 / 3))
    scene = open_scene([he, tmp_path / "finer.png"])
    assert np.abs(scene.panes[1].tile(0, 0, 0).astype(int) - HE[:256, :256]).mean() < 2
    assert "finer.png covers another area" in scene.notes[0]


def test_a_transform_lays_a_turned_slide_and_its_nuclei_onto_the_first(he, tmp_path):
    write_png(tmp_path / "turned.png", np.rot90(HE))
    (tmp_path / "transform.json").write_text(json.dumps({"moving_to_fixed": [[0, -1, 520], [1, 0, 0]]}))
    nuclei = write_nuclei(tmp_path / "turned.nuclei.geojson", (520, 300), [(40, 100)])
    scene = open_scene([he, tmp_path / "turned.png"], overlays=[nuclei], transform=tmp_path / "transform.json")
    assert np.array_equal(scene.panes[1].tile(0, 1, 0), HE[:256, 256:512])
    assert scene.overlays[0].at(np.array([520 - 106, 46])) == ["id 1, area_px2 144"]
    assert not scene.notes


def test_a_deformation_moves_a_slide_and_its_nuclei_alike(he, tmp_path):
    write_png(tmp_path / "slipped.png", np.roll(HE, 9, axis=1))
    field = Deformation(np.array([[[9, 9, 0]], [[0, 0, 0]]], np.float32), np.diag([200.0, 200, 1]))
    found = Registration(np.eye(3), "given", deformation=field)
    write_transform(tmp_path, found, open_slide(he), open_slide(tmp_path / "slipped.png"))
    nuclei = write_nuclei(tmp_path / "slipped.nuclei.geojson", (300, 520), [(40, 100)])
    scene = open_scene([he, tmp_path / "slipped.png"], overlays=[nuclei], transform=tmp_path / "transform.json")
    assert np.array_equal(scene.panes[1].tile(0, 0, 0), HE[:256, :256])
    assert [len(scene.overlays[0].at(np.array([x, 106]))) for x in (33, 46)] == [1, 0]


def test_regions_keep_their_holes_and_probabilities_their_colours(he, tmp_path):
    reason = {"classification": {"name": "unsure", "color": [255, 0, 0]}}
    trust = write_regions(tmp_path / "he.trust.geojson", ([square(276, 20, 100), square(300, 40, 20)], reason))
    tiles = [([square(x, 0, 100)], {"measurements": {"p_a": p, "p_b": 1 - p}}) for x, p in ((0, 1.0), (100, 0.0))]
    client = client_of(he, overlays=[trust, write_regions(tmp_path / "he.classes.geojson", *tiles)])
    flagged = decoded(client.get("/token/overlay/0/0/0/1/0"))
    assert flagged[100, 100].tolist() == [255, 0, 0, 110]
    assert flagged[50, 54, 3] == flagged[200, 200, 3] == 0
    of_b = decoded(client.get("/token/overlay/1/2/-1/0/0"))
    assert np.allclose(of_b[25, [25, 75], :3], [(68, 1, 84), (253, 231, 37)], atol=1)  # The ends of viridis.
    assert client.get("/token/at?x=150&y=50").json == [[], ["b, p(a) 0.00, p(b) 1.00"]]
    assert [client.get(f"/token/at?x={x}&y=50").json[0] for x in (290, 310)] == [["unsure"], []]


def test_nuclei_are_outlines_from_near_and_a_density_from_afar(he, tmp_path):
    corners = [(250, 100), *((x, y) for x in range(400, 500, 20) for y in range(0, 100, 20))]
    client = client_of(he, overlays=[write_nuclei(tmp_path / "he.nuclei.geojson", (300, 520), corners)])
    left, right = (decoded(client.get(f"/token/overlay/0/0/0/{x}/0"))[..., 3] for x in (0, 1))
    assert left[106, 249:252].any()
    assert right[106, 5:8].any()  # The same nucleus, across the tiles' border.
    assert not left[106, 253:].any()
    density = decoded(client.get("/token/overlay/0/0/-2/0/0"))[..., 3]
    assert density[12, 110] > density[26, 64] > density[60, 10] == 0
    assert client.get("/token/scene").json["overlays"][0]["summary"] == "26 nuclei."


def test_a_stain_shows_its_own_verdict_and_no_other_stains_map(he, tmp_path):
    for name in ("he.stained", "other"):
        write_png(tmp_path / f"{name}.png", HE, (0.5, 0.5))
    for name in ("he", "other"):
        (tmp_path / f"{name}.trust.json").write_text(json.dumps({"verdict": "review", "reason": name}))
        write_regions(tmp_path / f"{name}.trust.geojson")
    for results in (None, tmp_path):
        assert open_scene([tmp_path / "he.stained.png"], results=results).notes == ["Review this stain: he"]
    scene = open_scene([he, tmp_path / "other.png"], results=tmp_path)
    assert [overlay.about["name"] for overlay in scene.overlays] == ["he.trust.geojson"]
    assert scene.notes == ["Review this stain: he"]
    assert "has no 'geometry'" in fails("view", he, "--overlay", tmp_path / "he.trust.json")


@pytest.mark.parametrize("damage", ["cut", "deleted"])
@pytest.mark.parametrize(
    "name", ["a.trust.json", "a.trust.geojson", "a.stained.png", "a.nuclei.geojson", "a.nuclei.json"]
)
def test_a_damaged_result_is_named_and_the_rest_opens(name, damage, tmp_path):
    slide, path = write_results(tmp_path, "a", verdict="review"), tmp_path / name
    write_nuclei(tmp_path / "a.nuclei.geojson", (200, 300), [(9, 9), (50, 50)], origin=open_slide(slide).origin)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:-40])
    else:
        path.unlink()
    scene = open_scene([slide], results=tmp_path)
    assert any(name.removesuffix(".png") in note for note in scene.notes)
    assert any(note.startswith("Review") for note in scene.notes) == (name != "a.trust.json")
    lost = {name, name.replace("nuclei.json", "nuclei.geojson")}
    shown = {pane.name for pane in scene.panes[1:]} | {overlay.about["name"] for overlay in scene.overlays}
    assert shown == {"a.stained.png", "a.trust.geojson", "a.nuclei.geojson"} - lost


def test_a_map_without_its_summary_is_not_drawn_on_another_image_of_that_name(tmp_path):
    write_results(tmp_path, "a")
    (tmp_path / "a.trust.json").unlink()
    (tmp_path / "other").mkdir()
    scene = open_scene([save_scan(tmp_path / "other/a.ome.tif", scan((200, 300)))], results=tmp_path)
    assert (len(scene.panes), scene.overlays) == (1, [])
    assert "a.trust.json is missing, so a.trust.geojson may be another image's" in scene.notes[0]


@pytest.mark.parametrize("stores_origin", [True, False])
def test_another_slides_transform_is_refused(stores_origin, he, tmp_path):
    for number, name in enumerate(("ours.png", "theirs.png"), 1):
        write_png(tmp_path / name, HE // number)
    write_transform(
        tmp_path, Registration(np.eye(3), "search", 1.0, 9.0, 1.0), open_slide(he), open_slide(tmp_path / "theirs.png")
    )
    path = tmp_path / "transform.json"
    path.write_text(path.read_text().replace('"origin"', '"origin"' if stores_origin else '"unknown"'))
    assert not open_scene([he, tmp_path / "theirs.png"], transform=path).notes
    assert "register these two" in fails("view", he, tmp_path / "ours.png", "--transform", path)


def test_a_replaced_file_is_not_called_damaged(he, tmp_path):
    client = client_of(he, overlays=[write_nuclei(tmp_path / "he.nuclei.geojson", (300, 520), [(9, 9), (50, 50)])])
    write_nuclei(tmp_path / "he.nuclei.geojson", (300, 520), [(100, 100)] * 3)
    assert "Changed while open: he.nuclei.geojson" in client.get("/token/overlay/0/0/0/0/0").text
    assert [client.get("/token/status").status_code for _ in range(2)] == [409, 200]
    assert client.get("/token/scene").json["overlays"][0]["summary"] == "3 nuclei."


def test_a_cohort_shows_each_stain_beside_its_input_and_lists_what_has_none(tmp_path):
    (tmp_path / "in").mkdir()
    write_results(tmp_path, "a").rename(tmp_path / "in/a.ome.tif")
    save_scan(tmp_path / "in/failed.ome.tif", scan((64, 64)))
    cohort = Cohort(tmp_path, tmp_path / "in")
    assert [(e["name"], e["verdict"]["level"]) for e in cohort.entries()] == [("failed", "unknown"), ("a", "ok")]
    assert [pane.name for pane in cohort[0].scene.panes] == ["a.ome.tif", "a.stained.png"]
    assert "SLIDE: is needed" in fails("view", "--results", tmp_path, "--model", "msr")


def test_results_of_another_image_of_the_same_name_are_left_out(run_folder, tmp_path):
    for number, patient in enumerate("ab"):
        (tmp_path / patient).mkdir()
        save_scan(tmp_path / patient / "scan.ome.tif", scan((96, 128), number))
    ours, theirs, out = tmp_path / "a/scan.ome.tif", tmp_path / "b/scan.ome.tif", tmp_path / "out"
    vstain("infer", run_folder, "--input", ours, "--output_dir", out)
    vstain("infer", "nuclei", "--input", out / "scan.stained.ome.tif", "--output_dir", out)
    scene = open_scene([shutil.copyfile(ours, tmp_path / "scan.ome.tif")], results=out)
    assert len(scene.panes) == 2
    assert "scan.stained.nuclei.geojson" in [overlay.about["name"] for overlay in scene.overlays]
    assert "scan.stained.ome.tif was made from another image" in fails("view", theirs, "--results", out)
    scene = open_scene([theirs, ours], overlays=[out / "scan.trust.geojson"])
    assert [pane.name for pane in scene.panes] == [str(theirs), str(ours)]
    assert scene.overlays[0].about["summary"].endswith(f"It lies on {ours}.")
    assert "from another file" in open_scene([theirs], overlays=[out / "scan.trust.geojson"]).notes[-1]
    vstain("infer", "nuclei", "--input", ours, "--channels", 0, "--output_dir", out)
    assert [o.about["name"] for o in open_scene([theirs, ours], results=out).overlays] == ["scan.nuclei.geojson"]

    vstain("infer", run_folder, "--input", theirs, "--output_dir", out, "--overwrite")
    scene = open_scene([theirs], results=out)
    assert len(scene.panes) == 2
    assert "scan.stained.nuclei.geojson" not in [overlay.about["name"] for overlay in scene.overlays]
    assert (
        scene.notes[0]
        == "Left out, as made from another image of that name: scan.nuclei.geojson, scan.stained.nuclei.geojson."
    )


def test_nuclei_of_a_real_stain_that_has_the_scans_name_are_not_said_to_be_left_out(tmp_path):
    slide = write_results(tmp_path, "a")
    write_png(real := tmp_path / "a.png", np.zeros((200, 300, 3), np.uint8))
    write_nuclei(tmp_path / "a.nuclei.geojson", (200, 300), [(9, 9), (50, 50)], origin=open_slide(real).origin)
    scene = open_scene([slide, real], results=tmp_path)
    assert "a.nuclei.geojson" in [overlay.about["name"] for overlay in scene.overlays]
    assert "Left out" not in " ".join(scene.notes)
    assert "Left out" in " ".join(open_scene([slide], results=tmp_path).notes)


def test_of_two_slides_of_one_name_an_overlay_lies_on_the_one_it_was_made_from(he, tmp_path):
    (tmp_path / "turned").mkdir()
    write_png(turned := tmp_path / "turned/he.png", np.rot90(HE))
    (tmp_path / "transform.json").write_text(json.dumps({"moving_to_fixed": [[0, -1, 520], [1, 0, 0]]}))
    summary = write_nuclei(tmp_path / "he.nuclei.geojson", (520, 300), [(40, 100)]).with_suffix(".json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"origin": open_slide(turned).origin}))
    scene = open_scene([he, turned], results=tmp_path, transform=tmp_path / "transform.json")
    assert scene.overlays[0].at(np.array([520 - 106, 46])) == ["id 1, area_px2 144"]


def test_empty_overlays_say_so(he, tmp_path):
    files = write_regions(tmp_path / "he.trust.geojson"), write_nuclei(tmp_path / "he.nuclei.geojson", (300, 520), [])
    client = client_of(he, overlays=files)
    assert [about["summary"] for about in client.get("/token/scene").json["overlays"]] == [
        "Nothing is flagged.",
        "No polygons.",
    ]
    assert not decoded(client.get("/token/overlay/1/0/0/0/0")).any()


def test_a_stain_on_demand_has_the_pixels_of_the_whole_and_leaves_no_file(run_folder, tmp_path):
    slide = save_scan(tmp_path / "af.ome.tif", scan((140, 640), 7, 600))
    pane = open_scene([slide], models=[run_folder], device="cpu").panes[1]
    whole = load_model(run_folder, "cpu").predict_region(slide, (0, 0), (140, 640)).transpose(1, 2, 0)
    assert np.abs(np.hstack([pane.tile(0, x, 0) for x in range(3)]).astype(int) - whole).max() <= 1
    assert pane.origin.startswith("registain compact")
    assert list(tmp_path.iterdir()) == [slide]


def test_a_5x_scan_is_itself_from_afar_and_enlarged_from_near(tmp_path):
    write_png(tmp_path / "low.png", HE, (2.0, 2.0))
    model = write_enlarger(tmp_path / "model")
    pane = open_scene([tmp_path / "low.png"], models=[model], device="cpu").panes[1]
    assert (pane.native_zoom, pane.scan_up_to, pane.has_overview) == (3, 0, True)
    assert np.array_equal(pane.tile(0, 1, 0), HE[:256, 256:512])
    for zoom in (1, 2, 3):
        side = 256 >> zoom
        expected = load_model(model, "cpu").predict_region(
            tmp_path / "low.png", (side, 3 * side), (side, side), scale=2**zoom
        )
        assert np.abs(pane.tile(zoom, 3, 1).astype(int) - expected.transpose(1, 2, 0)).max() <= 1


def test_only_the_token_and_a_local_name_get_in_and_only_to_what_was_given(he):
    client = client_of(he)
    served = ["", "scene", "assets/view.js", "assets/leaflet.js", "pane/0/0/0/0", "at?x=1&y=1"]
    assert {client.get(f"/token/{path}").status_code for path in served} == {200}
    assert {client.get(f"/{token}/{path}").status_code for path in served for token in ("toke", "tokén")} == {403}
    assert {client.get(f"/token/{path}", headers={"Host": "other.test"}).status_code for path in served} == {400}
    absent = [
        "he.png",
        "assets/he.png",
        "assets/../server.py",
        "assets/..%2Fserver.py",
        "pane/1/0/0/0",
        "pane/0/999/0/0",
    ]
    assert {client.get(f"/token/{path}").status_code for path in (*absent, "overlay/0/0/0/0/0")} == {404}
    assert client.get("/").status_code == 404
    assert client.get("/token/at?x=nan&y=1").status_code == 400
    assert str(he.parent) not in client.get("/token/scene").text
    assert client.get("/token/").headers["Referrer-Policy"] == "no-referrer"


def test_the_server_takes_loopback_and_a_proxy_changes_only_its_links():
    with Server(url="https://study.test/lab") as server:
        assert server._socket.getsockname()[0] == "127.0.0.1"
        assert server.link("abc") == "https://study.test/lab/abc/"


def test_a_damaged_tile_is_named_to_the_page(tmp_path):
    path = tmp_path / "he.tif"
    tifffile.imwrite(path, HE, tile=(256, 256), compression="zlib")
    with tifffile.TiffFile(path) as stored:
        offset = stored.pages[0].dataoffsets[4]
    path.write_bytes((data := path.read_bytes())[:offset] + b"damage" + data[offset + 6 :])
    response = client_of(path).get("/token/pane/0/0/1/1")
    assert (response.status_code, "he.tif: is truncated" in response.text) == (422, True)


def test_bad_input_is_refused_before_anything_is_served(he, tmp_path, monkeypatch):
    cut = write_nuclei(tmp_path / "he.nuclei.geojson", (300, 520), [(0, 0), (20, 20)])
    cut.write_bytes(cut.read_bytes()[:-40])
    (tmp_path / "empty").mkdir()
    assert "cut short" in fails("view", he, "--overlay", cut)
    assert "is not GeoJSON" in fails("view", he, "--overlay", he)
    assert "No such file" in fails("view", he, "--overlay", tmp_path / "absent.geojson")
    assert "holds no result" in fails("view", he, "--results", tmp_path / "empty")
    assert "needs two slides" in fails("view", he, "--transform", "transform.json")
    assert "at most 9" in fails("view", *[he] * 10)
    assert "makes no image" in fails("view", he, "--model", "nuclei")
    assert "needs --url" in fails("view", he, "--host", "0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in fails("view", he, "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "waitress", None)
    for message in (fails("view", he), fails("study", "serve", tmp_path)):
        assert "pip install '.[viewer]'" in message
        assert "\n" not in message


def test_results_are_found_for_a_renamed_scan_and_any_spelling_of_its_choices(run_folder, tmp_path):
    np.save(stack := tmp_path / "stack.npy", np.stack([scan((96, 128), number) for number in range(2)]))
    vstain(
        "infer", run_folder, "--input", f"{stack}::axes=zcyx::z=each", "--mpp", 0.5, "--output_dir", tmp_path / "out"
    )
    (tmp_path / "out/other.stained.ome.tif").write_text("damaged")
    renamed = shutil.copyfile(stack, tmp_path / "renamed.npy")
    scene = open_scene([f"{renamed}::z=01::axes=ZCYX::flat_field=done"], results=tmp_path / "out")
    assert [pane.name for pane in scene.panes[1:]] == ["stack_z1.stained.ome.tif"]
    assert [overlay.about["name"] for overlay in scene.overlays] == ["stack_z1.trust.geojson"]
    assert "holds no result" in fails("view", f"{stack}::z=1::axes=zcxy", "--results", tmp_path / "out")
