"""The shortest training of each bundle."""

from tests.helpers import painted, save_scan, save_stain, scan, scattered, stain, write_labelled, write_pairs
from tests.registration.sections import write_table
from tests.scans import write_scans


def trainings(folder):
    """By name, the arguments of ``run_bundle``. One of the paired images is all glass."""
    pairs = write_pairs(folder, ["train"] * 2 + ["val"] * 5, (64, 96))
    save_scan(folder / "af1.ome.tif", scan((64, 96), 1, glass_from=0))
    save_stain(folder / "he1.png", stain((64, 96), 1, glass_from=0))
    (folder / "nuclei").mkdir()
    classes = [
        {"image": save_stain(folder / f"c{n}.png", painted(scattered((48, 48), n, 15 + n % 2 * 15))), "label": n % 2}
        | {"group": n // 2, "mpp": 0.5}
        for n in range(12)
    ]
    write_table(folder / "classes.csv", classes)
    unpaired = {"bundle": "ecut", "manifest": pairs, "nuclei": "bright", "target_mpp": 0.5}
    jobs = {
        "registain": {"bundle": "registain", "manifest": pairs, "max_minutes": 60},
        "ecut": unpaired,
        "cyclegan": unpaired | {"method": "cyclegan"},
        "nuclei": {"bundle": "nuclei", "manifest": write_labelled(folder / "nuclei", shape=(48, 48))},
        "stepff": {"bundle": "stepff", "manifest": folder / "classes.csv", "folds": 3, "field_size": 48},
        "msr": {"bundle": "msr", "manifest": write_scans(folder), "adversary": True, "patch_size": 16},
    }
    jobs["stepff"] |= {"counter": "none"}
    jobs["msr"] |= {"presets::compact::arguments": {"width": 8, "blocks": 1}}
    shared = {"max_steps": 4, "patch_size": 48, "batch_size": 2, "device": "cpu", "presets::compact::validations": 1}
    return {name: shared | job | {"output_dir": folder / "runs" / name} for name, job in jobs.items()}
