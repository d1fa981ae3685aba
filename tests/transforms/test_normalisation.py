import numpy as np
import pytest
import tifffile
import torch
from monai.apps.pathology.transforms import ExtractHEStains, NormalizeHEStains
from monai.data import MetaTensor

from monai_vstain.slides import ArraySlide, open_slide
from monai_vstain.transforms import NormaliseMacenko, NormaliseMacenkod, NormaliseReinhard, StainProfile
from tests.helpers import fails, texture, vstain

KINDS = pytest.mark.parametrize("kind", [NormaliseMacenko, NormaliseReinhard])
BLUISH, REDDISH = [[0.65, 0.70, 0.29], [0.2, 0.93, 0.3]], [[0.5, 0.76, 0.41], [0.22, 0.8, 0.56]]


def he(dyes, haematoxylin=1.0, eosin=1.0, shape=(128, 192)):
    """Nuclei of pure haematoxylin in pure eosin, with glass right of column 128."""
    nuclei = (texture(shape, 3) * 3 - 2).clip(0, 1)
    amounts = np.stack([1.6 * haematoxylin * nuclei, eosin * (1 - nuclei) * (1.2 + 0.15 * texture(shape, 1.5, 1))])
    amounts[:, :, 128:] = 0
    return np.rint(240 * np.exp(-np.tensordot(np.transpose(dyes), amounts, 1))).astype(np.uint8)


def apart(a, b):
    return np.abs(a.astype(float) - b)[:, :, :128].mean()


def test_the_dyes_are_found():
    np.testing.assert_allclose(StainProfile.of(ArraySlide(he(REDDISH))).vectors, REDDISH, atol=0.02)


@KINDS
def test_another_batch_takes_the_references_colours_and_keeps_its_glass(kind):
    reference = he(BLUISH)
    other = he(REDDISH, 0.7, 1.3) if kind is NormaliseMacenko else he(BLUISH, 0.55, 0.55)
    normalised = kind(reference)(other)
    assert apart(other, reference) > 20
    assert apart(normalised, reference) < (1 if kind is NormaliseMacenko else 4)
    assert (normalised[:, :, 128:] == 240).all()


@KINDS
@pytest.mark.parametrize(
    "pixels", [he(REDDISH, 0), he(REDDISH, 0, 0), he(REDDISH) * 0], ids=["eosin", "glass", "black"]
)
def test_what_lacks_a_dye_is_unchanged(kind, pixels):
    assert np.abs(kind(he(BLUISH))(pixels).astype(int) - pixels).max() <= 1


@KINDS
def test_tiles_of_a_fitted_slide_have_the_pixels_of_the_whole(kind):
    slide = he(REDDISH, 0.7)
    tile = kind(he(BLUISH), slide)(slide[:, 10:30, 100:150])
    assert np.abs(tile.astype(int) - kind(he(BLUISH))(slide)[:, 10:30, 100:150]).max() <= 1


def test_tensors_keep_their_range_and_metadata():
    expected, normalise = NormaliseMacenko(he(BLUISH))(he(REDDISH)), NormaliseMacenkod("image", he(BLUISH))
    for white in (1, 255):
        image = normalise({"image": MetaTensor(torch.tensor(he(REDDISH) * (white / 255)), meta={"mpp": 2})})["image"]
        assert image.meta["mpp"] == 2
        np.testing.assert_allclose(image.numpy() * 255 / white, expected, atol=1)


def test_reinhard_gives_tissue_the_references_moments():
    def moments(image):
        cones = [[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]]
        long, medium, short = np.log10(np.tensordot(cones, image[:, :, :128], 1))
        opponents = [(long + medium + short) / 3**0.5, (long + medium - 2 * short) / 6**0.5, (long - medium) / 2**0.5]
        return np.mean(opponents, axis=(1, 2)), np.std(opponents, axis=(1, 2))

    np.testing.assert_allclose(moments(NormaliseReinhard(he(BLUISH))(he(REDDISH, 0.7))), moments(he(BLUISH)), atol=2e-3)


def test_macenko_agrees_with_monai_on_real_fields(data_dir):
    reference, *fields = (
        open_slide(path).read((0, 0), (300, 300)) for path in sorted(data_dir.glob("monuseg/images/*"))[::10]
    )
    profile = StainProfile.of(ArraySlide(reference))
    for field in fields:
        own, last = StainProfile.of(ArraySlide(field)), field.transpose(1, 2, 0)
        dyes = ExtractHEStains()(last)
        order = np.argsort(-dyes[0])  # MONAI may give eosin first.
        assert (np.sum(dyes.T[order] * own.vectors, axis=1) > np.cos(np.radians(4))).all()
        wanted = {"target_he": np.array(profile.vectors)[order].T, "max_cref": np.array(profile.strengths)[order]}
        theirs = NormalizeHEStains(**wanted)(last)
        assert np.abs(NormaliseMacenko(profile)(field) - theirs.transpose(2, 0, 1).astype(float)).mean() < 6


def test_the_command_normalises_a_folder_and_a_real_stain_stays_real(tmp_path):
    (tmp_path / "in").mkdir()
    images = {"a": he(BLUISH), "b": he(REDDISH, 0.7), "deep": np.rint(he(REDDISH, 0.7) / 255 * 4095).astype("u2")}
    for name, pixels in images.items():
        tifffile.imwrite(tmp_path / f"in/{name}.tif", pixels.transpose(1, 2, 0), photometric="rgb")
    command = "normalise", "--input", tmp_path / "in", "--output_dir", tmp_path / "out", "--compression", "deflate"
    vstain(*command, "--reference", tmp_path / "in/a.tif", "--method", "macenko")
    for name in images:
        with open_slide(tmp_path / f"out/{name}.normalised.ome.tif") as slide:
            assert apart(slide.read(), images["a"]) < 1
            assert not slide.synthetic
    assert "--overwrite" in fails(*command)
    vstain(*command, "--method", "macenko", "--overwrite")
    assert apart(open_slide(tmp_path / "out/a.normalised.ome.tif").read(), images["b"]) < 5  # The median is b.
    assert "--reference is missing" in fails("normalise", "--input", tmp_path / "in/a.tif")
