"""A super-resolution model against bicubic, on a manifest's test rows and on the CC0 slide of skin (20x).

python benchmarks/msr_quality.py DATA/monuseg/manifest.csv runs/cmu_small_region.svs runs/msr_quality [MODEL]
"""

import json
from pathlib import Path

import fire
from common import table

from monai_vstain.bundle import run_model
from monai_vstain.utils import write_csv

TARGETS_DB = {2: 3.0, 4: 2.2, 8: 2.0}


def report(model, manifest, folder, **options):
    run_model(model, "evaluation", manifest=Path(manifest), output_dir=folder, overwrite=True, **options)
    return json.loads((folder / "metrics.json").read_text())


def rows(name, summary, targets):
    tests = {test["score"]: test for test in summary["tests"] if test["against"] == "bicubic"}
    for scale in [scale for scale in TARGETS_DB if f"psnr_x{scale}" in tests]:
        psnr, ssim = tests[f"psnr_x{scale}"], tests[f"ssim_x{scale}"]
        interval = f" ({psnr['low']:.2f} to {psnr['high']:.2f})" if psnr["low"] is not None else ""
        met = psnr["difference"] > targets.get(scale, 0) and ssim["difference"] > 0
        yield (
            *(name, f"x{scale}", f"{psnr['model']:.2f}", f"{psnr['baseline']:.2f}"),
            *(f"{psnr['difference']:+.2f}{interval}", f"{ssim['model']:.3f}", f"{ssim['baseline']:.3f}"),
            f"{targets.get(scale, 0)} dB: {'met' if met else 'missed'}",
        )


def main(manifest, slide, folder, model="msr"):
    folder = Path(folder)
    write_csv(folder / "skin.csv", [{"image": str(Path(slide).resolve()), "split": "test"}])
    fields = report(model, manifest, folder / "fields")
    skin = report(model, folder / "skin.csv", folder / "skin", stain="other")
    header = "Data", "Scale", "PSNR, dB", "Bicubic", "Gain (95% interval)", "SSIM", "Bicubic", "Target"
    table(header, [*rows("Test rows", fields, TARGETS_DB), *rows("Skin", skin, {})])
    print()
    names = "nuclei_f1", "nuclei_invented", "nuclei_missing", "nuclei_real", "sharpness", "tint", "input_error"
    table(
        ("Test rows", "Model", "Bicubic"),
        [(n, *(f"{fields[w][n]:.3f}" for w in ("metrics", "baseline"))) for n in names],
    )
    print(f"\nBytes: {fields['bytes']}")


if __name__ == "__main__":
    fire.Fire(main)
