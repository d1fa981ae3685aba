"""What each score is called, which way is better, and what it means."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Score(NamedTuple):
    """``best`` is ``one`` where the nearest to 1 is, and None where a score only describes."""

    title: str
    digits: int
    best: Literal["high", "low", "one"] | None
    meaning: str

    def merit(self, values: ArrayLike) -> np.ndarray:
        """``values`` turned so that higher is better."""
        values = np.asarray(values, float)
        return values if self.best == "high" else -np.abs(values - (self.best == "one"))


_PSNR, _SSIM = "How near the pixels are to the real ones; it rewards blur.", "How alike the local texture is, up to 1."
_SHARP, _DRIFT = "Edge strength over the real image's; 1 is right.", "How far the whole stain is shifted."
SCORES = {
    "nuclei_recall": Score("Nuclei recall", 2, "high", "The share of the real nuclei that it shows."),
    "nuclei_precision": Score("Nuclei precision", 2, "high", "The share of its nuclei that are real."),
    "dye_r": Score("Dye r", 3, "high", "How well its haematoxylin follows the real one's, up to 1."),
    "nuclei_f1": Score("Nuclei matched, F1", 3, "high", "Recall and precision in one number."),
    "nuclei_ceiling": Score("Ceiling of that F1", 3, None, "What a slightly blurred copy of the real stain gets."),
    **{f"psnr_x{scale}": Score(f"PSNR at x{scale}, dB", 2, "high", _PSNR) for scale in (2, 4, 8)},
    **{f"ssim_x{scale}": Score(f"SSIM at x{scale}", 3, "high", _SSIM) for scale in (2, 4, 8)},
    "psnr": Score("PSNR, dB", 2, "high", _PSNR),
    "ssim": Score("SSIM", 3, "high", _SSIM),
    "sharpness": Score("Sharpness", 2, "one", _SHARP),
    "drift_px": Score("Drift, px", 2, "low", _DRIFT),
    "psnr_aligned": Score("Aligned PSNR, dB", 2, "high", "PSNR, once small shifts are taken out."),
    "ssim_aligned": Score("Aligned SSIM", 3, "high", "SSIM, once small shifts are taken out."),
    "sharpness_aligned": Score("Aligned sharpness", 2, "one", "Sharpness, once small shifts are taken out."),
    "drift_px_aligned": Score("Drift left, px", 2, "low", "The shift that aligning left."),
    "psnr_paper": Score("Paper's PSNR, dB", 2, "high", "By the RegiStain paper's formula."),
    "ssim_paper": Score("Paper's SSIM", 3, "high", "By the RegiStain paper's formula."),
    "delta_e": Score("Colour difference, ΔE", 2, "low", "How far the colours are off; about 2 can just be seen."),
    "nuclei_invented": Score("Invented nuclei a field", 1, "low", "Nuclei that the real image lacks."),
    "nuclei_missing": Score("Missing nuclei a field", 1, "low", "Real nuclei that it lacks."),
    "marker_r": Score("Marker correlation", 3, "high", "How well its channels follow the real ones, up to 1."),
    "marker_ssim": Score("Marker SSIM", 3, "high", _SSIM),
    "marker_error": Score("Marker error", 3, "low", "The mean absolute error, as a share of a channel's range."),
    "cells_f1": Score("Positive cells, F1", 3, "high", "How well the two agree on which cells are positive."),
    "dice": Score("Dice", 3, "high", "The overlap of found and labelled nuclear area, up to 1."),
    "aji": Score("AJI", 3, "high", "That overlap nucleus by nucleus, so that merged ones cost."),
    "pq": Score("PQ", 3, "high", "Detection F1 times the overlap of the matched nuclei."),
    "f1": Score("Detection F1", 3, "high", "Falls from 1 with each nucleus that is missed or false."),
    "structure": Score("Structure kept, r", 3, "high", "How its greys follow the input's; below 0 it is inverted."),
    "nuclei_kept": Score("Nuclei kept, Dice", 3, "high", "The overlap of its dark parts with the input's."),
    "glass_kept": Score("Glass kept", 3, "high", "The share of the glass that stays light."),
    "patch_distance": Score("Patch distance", 2, "low", "How unlike real stains its small patches are."),
    "nuclei_density": Score("Nuclei a megapixel", 0, None, "In its tissue; compare it with the real stains'."),
    "accuracy": Score("Accuracy", 3, "high", "The share that gets the right class."),
    "auroc": Score("AUROC", 3, "high", "How well the classes are ranked apart; 0.5 is chance."),
    "brier": Score("Brier score", 3, "low", "The squared error of the probabilities."),
    "tint": Score("Tint, grey levels", 2, "low", "The largest mean change of a colour channel."),
    "input_error": Score("Error against the input, grey levels", 2, "low", "Of the output, reduced again."),
}
