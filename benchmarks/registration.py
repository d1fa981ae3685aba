"""Whole-slide alignment on real pairs under a random turn, mirror and scale, beside ITK and SIFT.

    python benchmarks/registration.py DATA [--seed 1] [--sets loci utom dsd birl unrelated] [--methods ours itk sift]

DATA holds the folders loci_shg_he, utom_af_he, dsd_paired and birl_landmarks. Seed 0 was used for tuning.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from disturbed_pairs import Case, aligned, birl, disturb, loci
from skimage.feature import SIFT, match_descriptors
from skimage.measure import ransac
from skimage.transform import AffineTransform

from monai_vstain.registration import AlignmentError, Scan, register_slides
from monai_vstain.registration.affine import move, rotation, scaling, translation
from monai_vstain.registration.mutual_information import load_itk, maximise_mutual_information
from monai_vstain.slides import ArraySlide

MAX_ERROR_PX, MAX_LANDMARK_RATIO = 5.0, 1.5


def scans(case: Case) -> tuple[Scan, Scan]:
    return Scan(ArraySlide(case.fixed)), Scan(ArraySlide(case.moving))


def grey(scan: Scan, step: float) -> np.ndarray:
    """The rivals get our first grey plane, in which tissue is bright in every modality."""
    return scan.planes(*scan.frame.grid(step))[0][0]


def ours(case: Case) -> np.ndarray | None:
    try:
        return register_slides(*scans(case)).matrix
    except AlignmentError:
        return None


def climb(fixed: Scan, moving: Scan, starts: list[np.ndarray]) -> np.ndarray | None:
    """ITK's Mattes mutual information from each start at 64 px, from the best three at 128, then up to 512."""
    for size, kept in ((64, 3), (128, 1), (256, 1), (512, 1)):
        step = max(1, fixed.frame.side / size)
        here, there, up, down = grey(fixed, step), grey(moving, step), scaling(step), scaling(1 / step)
        found = [maximise_mutual_information(here, there, down @ start @ up, 1.0, 60) for start in starts]
        starts = [up @ matrix @ down for matrix, _ in sorted(filter(None, found), key=lambda f: -f[1])[:kept]]
    return starts[0] if starts else None


def itk(case: Case) -> np.ndarray | None:
    """36 starts: every 20° and both mirrors, centre on centre."""
    fixed, moving = scans(case)
    here, there = translation(*fixed.frame.centre), translation(*-moving.frame.centre)
    turns = [rotation(angle) @ scaling(mirror, 1) for angle in range(0, 360, 20) for mirror in (1, -1)]
    return climb(fixed, moving, [here @ turn @ there for turn in turns])


def keypoints(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    detector, (low, high) = SIFT(upsampling=1), np.percentile(image, [0.5, 99.5])
    detector.detect_and_extract(((image - low) / (high - low)).clip(0, 1))
    return detector.positions[:, ::-1] + 0.5, detector.descriptors


def sift(case: Case) -> np.ndarray | None:
    """scikit-image's SIFT and RANSAC at up to 768 px, on both mirrors."""
    fixed, moving = scans(case)
    step = max(1, fixed.frame.side / 768)
    (here, ours_), plane, best = keypoints(grey(fixed, step)), grey(moving, step), (0, None)
    for image, flip in ((plane, np.eye(3)), (plane[:, ::-1], translation(plane.shape[1], 0) @ scaling(-1, 1))):
        there, theirs = keypoints(image)
        pairs = match_descriptors(ours_, theirs, max_ratio=0.9)
        if len(pairs) > 3:
            model, inliers = ransac(
                (there[pairs[:, 1]], here[pairs[:, 0]]),
                AffineTransform,
                3,
                3,
                max_trials=2000,
                stop_probability=0.999,
                rng=0,
            )
            if model and inliers.sum() > best[0]:
                best = inliers.sum(), scaling(step) @ model.params @ flip @ scaling(1 / step)
    return best[1]


def utom(data: Path) -> Iterator[Case]:
    """These files lie some 20 px apart, so the truth is ITK's fit to them before they are disturbed."""
    for case in aligned(data, "utom_af_he"):
        yield case._replace(truth=climb(*scans(case), [np.eye(3)]))


def unrelated(data: Path, random: np.random.Generator) -> Iterator[Case]:
    """Each fixed image with the moving image of another specimen from its own set."""
    serial = list(birl(data))[:3]
    for cases in (
        list(loci(data)),
        list(aligned(data, "utom_af_he")),
        list(aligned(data, "dsd_paired", "val")),
        serial,
    ):
        for case, other in zip(cases, np.roll(range(len(cases)), random.integers(1, len(cases))), strict=True):
            yield Case(
                f"{case.name} with {cases[other].name}", case.fixed, cases[other].moving, np.full((3, 3), np.nan)
            )


def measure(case: Case, matrix: np.ndarray) -> tuple[float, bool]:
    """The error in pixels, or with landmarks as a multiple of the best affine's; and whether that is a success."""
    if case.landmarks is None:
        error = np.inf if np.isnan(case.truth).any() else case.error(matrix)
        return error, error < MAX_ERROR_PX
    here, there = case.landmarks
    found, best = (np.median(np.linalg.norm(move(m, there) - here, axis=1)) for m in (matrix, case.truth))
    return found / best, found / best <= MAX_LANDMARK_RATIO


def main() -> None:
    methods = {"ours": ours, "itk": itk, "sift": sift}
    sets = {"loci": loci, "utom": utom, "dsd": lambda data: aligned(data, "dsd_paired", "val"), "birl": birl}
    sets["unrelated"] = lambda data: unrelated(data, np.random.default_rng(options.seed))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--methods", nargs="+", choices=methods, default=list(methods))
    parser.add_argument("--part", type=int, nargs=2, default=(0, None), help="only the cases from A to below B")
    options = parser.parse_args()
    if "itk" in options.methods:
        load_itk()
    for name in options.sets:
        random = np.random.default_rng([options.seed, list(sets).index(name)])
        cases = [disturb(case, random) for case in sets[name](options.data)][slice(*options.part)]
        # The rivals never refuse, so unrelated pairs say nothing about them.
        for method in [m for m in options.methods if name != "unrelated" or m == "ours"]:
            right, wrong, started = [], 0, time.perf_counter()
            for case in cases:
                matrix = methods[method](case)
                error, success = (np.nan, False) if matrix is None else measure(case, matrix)
                right, wrong = right + [error] * int(success), wrong + int(matrix is not None and not success)
                print(f"  {case.name}: {'refused' if matrix is None else f'{error:.2f}'}", flush=True)
            print(
                f"{name}, {method}: {len(right)} right, {wrong} wrong, {len(cases) - len(right) - wrong} refused; "
                + (f"median {np.median(right):.2f}, worst {max(right):.2f}; " if right else "")
                + f"{(time.perf_counter() - started) / len(cases):.1f} s each",
                flush=True,
            )


if __name__ == "__main__":
    main()
