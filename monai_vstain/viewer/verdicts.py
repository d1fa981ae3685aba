"""A result's verdict, as every page of the viewer shows it."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from monai_vstain.utils import count_of

_WORST_FIRST = ("review", "unknown", "ok")
_QUALITIES = {
    "expected_recall": "Shows about {:.0%} of the real nuclei.",
    "expected_precision": "About {:.0%} of its nuclei are real.",
    "expected_agreement": "Agrees with a real stain by about {:.2f}, of 1.",
}


def read_summary(path: Path) -> dict[str, Any] | None:
    """The content of a result's JSON file; None if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def what_ails(path: Path) -> str:
    """For a file that cannot be read."""
    return f"{path.name} is {'damaged' if path.exists() else 'missing'}"


class Verdict(NamedTuple):
    """``level`` is ``ok``, ``review`` or ``unknown``, and ``quality`` says how good the model was measured to be."""

    level: str
    reason: str
    quality: tuple[str, ...] = ()
    rank: tuple[float, ...] = (_WORST_FIRST.index("unknown"),)
    """Sorts the worst first."""

    @classmethod
    def read(cls, path: Path, provenance: dict[str, str] | None = None) -> Verdict:
        """From ``NAME.trust.json``, which must be that of the stain with this ``provenance``."""
        if (content := read_summary(path)) is None:
            return cls("unknown", f"{what_ails(path)}, so nothing says whether to rely on this image.")
        for key, own in (provenance or {}).items():
            if key in ("origin", "model") and content.get(key) not in (own, None):
                return cls("unknown", f"{path.name} was made for another stain; run 'vstain infer' again.")
        fits, level = content.get("input_fits"), content.get("verdict")
        if level is None and fits is False:
            level = "review"
        if level not in ("ok", "review"):
            said = "The input suits the model, but no more was judged." if fits else f"{path.name} holds no verdict."
            return cls("unknown", said)
        shares = {key: content[key] for key in _QUALITIES if isinstance(content.get(key), int | float)}
        if len(shares) > 1:
            shares.pop("expected_agreement", None)
        quality = [_QUALITIES[key].format(share) for key, share in shares.items()]
        with suppress(AttributeError, LookupError, TypeError):
            channels = content["channels"].items()
            quality = [
                f"{label}: {own['verdict']}, correlation {own['expected_agreement'] or 0:.2f}."
                for label, own in channels
            ]
        if fits is False and quality:
            quality = ["Its input does not fit, so the model's measured quality does not hold here."]
        elif isinstance(measured := content.get("measured"), dict) and measured.get("patients"):
            seen = ", seen in training too" * bool(measured.get("patients_in_training"))
            quality.append(f"Measured on {count_of(measured['patients'], 'patient')}{seen}.")
        flagged = content.get("flagged_fraction") or 0
        rank = _WORST_FIRST.index(level), fits is not False, min(shares.values(), default=1), -flagged
        reason = str(content.get("reason") or content.get("input_reason") or "")
        return cls(level, reason, tuple(quality or ["The model's quality was not measured."]), rank)
