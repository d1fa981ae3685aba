import numpy as np

from monai_vstain.data import PairedTrainingSet, read_manifest
from monai_vstain.engines.stepff.chain import new_chain
from tests.helpers import save_scan, save_stain, scan, stain


def write_batches(folder):
    """Four patients' pairs, each stained more strongly than the last."""
    lines = ["input,target,group,split"]
    for n, split in enumerate(("train", "train", "train", "val")):
        save_scan(folder / f"{n}.ome.tif", scan((96, 128), n))
        save_stain(folder / f"{n}.png", stain((96, 128), n) ** (0.7 + 0.3 * n))
        lines.append(f"{n}.ome.tif,{n}.png,P{n},{split}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    (folder / "images.csv").write_text("\n".join(lines).replace("input,target", "scan,image"))


def spread(slides):
    return np.ptp([slide.read().mean() for slide in slides])


def test_paired_training_learns_one_colour(tmp_path):
    write_batches(tmp_path)
    plain, even = (PairedTrainingSet(tmp_path / "pairs.csv", normalise=method) for method in ("none", "reinhard"))
    assert spread(pair.target for pair in plain.train + plain.val) > 40
    assert spread(pair.target for pair in even.train + even.val) < 10


def test_a_classifier_sees_every_image_in_the_colours_that_it_learned(tmp_path):
    write_batches(tmp_path)
    rows = read_manifest(tmp_path / "images.csv", ("image",))
    chain, seen = new_chain(rows[:3], counter="none", normalise="reinhard"), []
    for row in rows:
        with chain.open(row.paths("image")) as specimen:
            seen.append(specimen.views["real"])
    assert spread(seen) < 10
