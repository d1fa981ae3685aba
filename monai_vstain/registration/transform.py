"""A registration's result, and its files: ``transform.json``, ``deformation.json`` and ITK's ``.tfm``.

- ``transform.json`` has ``moving_to_fixed``, a 2 x 3 matrix on (x, y) in full-size pixels; ``mirrored``,
  ``rotation_deg`` (clockwise, after the mirror) and ``scale``; ``resolution_px``, the finest pixel size at which the
  tissue agreed; ``agreement``, the share of tissue that it fits; ``other_pieces``; ``confirmed``; and ``notes``. Of
  another tool's, only the matrix is needed.
- ``deformation.json`` has ``shift_x`` and ``shift_y`` in fixed pixels, linear between knots that lie ``spacing_px``
  apart from ``first_knot``. What belongs at the fixed point p lies at p + shift after the affine.
- ``transform.tfm`` is the affine for ITK: from fixed to moving, for images with spacing 1 and origin 0.

As in QuPath, the first pixel's centre is (0.5, 0.5). For SciPy's or OpenCV's indices, add 0.5 before the matrix and
subtract it after. ``read_transform`` gives ``to_fixed(points)`` and ``to_moving(points)``.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.registration.affine import Box, angle_of, fit_affine, move, scale_of
from monai_vstain.registration.deformation import Deformation
from monai_vstain.registration.warping import on_indices
from monai_vstain.slides import Slide
from monai_vstain.utils import InputError, digest_values, refuse_newer, stored_value, write_atomically, write_json

FORMAT_VERSION = 2
"""Version 1 counted on the files' own grids, before bounds and orientation tags were applied."""
DEFORMATION_FILE, _DEFORMATION_VERSION = "deformation.json", 1
_CLOSE_SHARE = 0.8


@dataclass(frozen=True)
class Registration:
    """How one slide lies on another.

    Attributes:
        matrix: 3 x 3, from moving to fixed (x, y) in full-size pixels, counted from the image's corner.
        method: ``search``, ``landmarks`` or ``given``.
        resolution_px: the finest pixel size at which the tissue bore it out, in fixed pixels; None if it did not.
        strength: of the match, in standard deviations above chance.
        agreement: the share of the overlapping tissue that it fits.
        other_pieces: matrices for pieces of tissue that have moved separately.
        deformation: what corrects ``matrix`` where tissue is stretched or torn.
    """

    matrix: np.ndarray
    method: str
    resolution_px: float | None = None
    strength: float = 0.0
    agreement: float = 0.0
    other_pieces: tuple[np.ndarray, ...] = ()
    deformation: Deformation | None = None

    def to_fixed(self, points: np.ndarray) -> np.ndarray:
        """Where (N, 2) points (x, y) of the moving slide lie on the fixed one."""
        moved = move(self.matrix, points)
        return self.deformation.restore(moved) if self.deformation else moved

    def to_moving(self, points: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`to_fixed`."""
        return move(np.linalg.inv(self.matrix), self.deformation.displace(points) if self.deformation else points)

    def matrix_in(self, box: Box) -> np.ndarray:
        """The affine from moving to fixed pixels that comes closest within a box of the fixed slide."""
        return fit_affine(self.to_moving(box.points(8)), box.points(8)) if self.deformation else self.matrix

    @property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix) < 0)

    def summary(self) -> str:
        return f"{'mirrored, ' * self.mirrored}turned {angle_of(self.matrix):.1f}°, scaled {scale_of(self.matrix):.3f}"

    def cautions(self, fixed: Slide, moving: Slide) -> list[str]:
        """What a user should check before relying on it."""
        notes = []
        if self.method == "landmarks" and self.resolution_px is None:
            notes.append("The tissue does not confirm the landmarks, so the transform rests on them alone.")
        if self.other_pieces:
            count = len(self.other_pieces) + 1
            notes.append(
                f"The tissue lies in {count} pieces that have moved separately, so no one affine is confirmed."
            )
        elif self.resolution_px is not None and self.agreement < _CLOSE_SHARE:
            notes.append(
                f"{1 - self.agreement:.0%} of the tissue does not fit one affine; it is stretched, torn or different."
            )
        if fixed.mpp and moving.mpp:
            ratio = scale_of(self.matrix) * np.mean(fixed.mpp) / np.mean(moving.mpp)
            if not 0.8 < ratio < 1.25:
                notes.append(f"By the stated pixel sizes, the tissue differs {ratio:.2f}-fold in size; one is wrong.")
        return notes

    def as_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "moving_to_fixed": self.matrix[:2].tolist(),
            "mirrored": self.mirrored,
            "rotation_deg": angle_of(self.matrix),
            "scale": scale_of(self.matrix),
            "method": self.method,
            "confirmed": self.resolution_px is not None and not self.other_pieces,
            "resolution_px": self.resolution_px,
            "strength": self.strength,
            "agreement": self.agreement,
            "other_pieces": [matrix[:2].tolist() for matrix in self.other_pieces],
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Registration:
        """Only ``moving_to_fixed`` is needed, so that another tool's matrix can be given."""
        matrices = [
            np.vstack([np.array(rows, float).reshape(2, 3), [0, 0, 1]])
            for rows in (content["moving_to_fixed"], *content.get("other_pieces", ()))
        ]
        if not all(np.isfinite(matrix).all() and 1e-3 < scale_of(matrix) < 1e3 for matrix in matrices):
            raise ValueError("its matrix cannot be inverted")
        evidence = content.get("resolution_px"), float(content.get("strength", 0)), float(content.get("agreement", 0))
        return cls(matrices[0], content.get("method", "given"), *evidence, tuple(matrices[1:]))


def write_transform(folder: Path, registration: Registration, fixed: Slide, moving: Slide) -> None:
    """Write ``transform.tfm``, ``transform.json`` and any ``deformation.json``.

    The first is ITK's text format. As ITK expects, it maps fixed to moving, for images of spacing 1 and origin 0.
    Writing its five lines here saves the seconds that loading ITK takes.
    """
    inverse = on_indices(np.linalg.inv(registration.matrix))
    parameters = " ".join(repr(float(value)) for value in (*inverse[:2, :2].ravel(), *inverse[:2, 2]))
    write_atomically(
        folder / "transform.tfm",
        "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_2_2\n"
        f"Parameters: {parameters}\nFixedParameters: 0 0\n",
    )
    slides = {
        side: {
            "path": slide.name,
            "origin": slide.origin,
            "width": slide.shape[1],
            "height": slide.shape[0],
            "mpp": slide.mpp and slide.mpp[::-1],
        }
        for side, slide in (("fixed", fixed), ("moving", moving))
    }
    field = registration.deformation and {"format_version": _DEFORMATION_VERSION} | registration.deformation.as_json()
    if field:
        write_atomically(folder / DEFORMATION_FILE, json.dumps(field))
    more = {"deformation": field and digest_values(field), "notes": registration.cautions(fixed, moving)}
    write_json(folder / "transform.json", registration.as_json() | slides | more)


def _read_deformation(transform: Path, digest: object) -> Deformation:
    path = transform.with_name(DEFORMATION_FILE)
    refuse_newer(path, stored_value(path, "format_version") or 1, _DEFORMATION_VERSION)
    try:
        content = json.loads(path.read_bytes())
        if digest_values(content) != digest:
            raise ValueError("it belongs to another")
        return Deformation.from_json(content)
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        cause = "it is missing" if isinstance(error, FileNotFoundError) else error
        raise InputError(
            f"{transform}: needs its own {DEFORMATION_FILE} beside it ({cause}); copy the two together, "
            'or for the affine alone, delete its "deformation" entry.'
        ) from error


def _from_canvases(registration: Registration, fixed: Slide, moving: Slide) -> Registration:
    onto, back = (np.array(slide.canvas.to_slide) if slide.canvas else np.eye(3) for slide in (fixed, moving))
    first, *others = (onto @ each @ np.linalg.inv(back) for each in (registration.matrix, *registration.other_pieces))
    return replace(registration, matrix=first, other_pieces=tuple(others))


def read_transform(path: Path, fixed: Slide, moving: Slide) -> Registration:
    """Read a ``transform.json``, and refuse one that was made for other slides."""
    try:
        content = json.loads(path.read_bytes())
        registration, version = Registration.from_json(content), int(content.get("format_version", FORMAT_VERSION))
        sizes = {
            side: (content[side]["height"], content[side]["width"]) for side in ("fixed", "moving") if side in content
        }
        origins = {side: content[side].get("origin") for side in sizes}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: holds no usable moving_to_fixed ({error}); make it by 'vstain register'.") from error
    refuse_newer(path, version, FORMAT_VERSION)
    for side, slide in (("fixed", fixed), ("moving", moving)):
        shape = slide.canvas.shape if version == 1 and slide.canvas else slide.shape
        if sizes.get(side, shape) != shape:
            raise InputError(
                f"{path}: its {side} slide is not the size of {slide.name}; register these two, in that order."
            )
        if origins.get(side) and slide.origin and origins[side] != slide.origin:
            raise InputError(
                f"{path}: was made for another {side} slide than {slide.name}; register these two, in that order, "
                'or, for a converted copy, delete its "origin" entries.'
            )
    if content.get("deformation"):
        registration = replace(registration, deformation=_read_deformation(path, content["deformation"]))
    return _from_canvases(registration, fixed, moving) if version == 1 else registration
