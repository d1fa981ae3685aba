import numpy as np
from scipy import ndimage

from monai_vstain.data import ScanTrainingSet
from tests.helpers import fails, vstain
from tests.registration.sections import disturbed, section
from tests.scans import reduced, save_rgb, to_bytes


def test_pairing_keeps_the_fine_scans_detail_for_super_resolution(tmp_path, capsys):
    high = ndimage.zoom(section(), (1, 2, 2), order=1)
    high = (high + ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 0.1, high.shape[1:]), 1)).clip(0, 1)
    save_rgb(tmp_path / "low.ome.tif", reduced(to_bytes(high), 4), 2.0)
    save_rgb(tmp_path / "high.ome.tif", to_bytes(disturbed(high, 20, mirror=False)[0]), 0.5)
    (tmp_path / "m.csv").write_text("input,target\nlow.ome.tif,high.ome.tif\n")
    command = "pair", "--manifest", tmp_path / "m.csv", "--field_size", 128, "--mutual_information", "false"
    assert "only 4 times as fine" in fails(*command, "--jobs", 1, "--scale", 8, "--output_dir", tmp_path / "no")

    vstain(*command, "--jobs", 1, "--scale", 4, "--output_dir", tmp_path / "out")
    assert "Next: vstain train msr" in capsys.readouterr().out
    (scan,) = ScanTrainingSet(tmp_path / "out/manifest.csv").train
    assert (scan.real, scan.scale, scan.target.mpp) == (True, 4, (0.5, 0.5))
    error = np.abs(scan.target.read() / 255 - high).mean()
    assert error < np.abs(np.roll(high, 1, axis=2) - high).mean() / 2
