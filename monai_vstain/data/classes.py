"""Classes as users spell them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from monai_vstain.utils import InputError

MAX_CLASSES = 64


def class_key(label: str) -> str:
    """A label without what people and spreadsheets vary: letter case, spaces, and ``1.0`` for ``1``."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", "".join(unicodedata.normalize("NFKC", label).casefold().split()))


class Classes(tuple[str, ...]):
    """The names of a model's classes, in the order of its outputs."""

    @classmethod
    def among(cls, labels: Iterable[str], manifest: str) -> Classes:
        """The distinct classes of ``labels`` in alphabetical order, each in its commonest spelling."""
        spellings = Counter(" ".join(label.split()) for label in labels)
        ranked = sorted(spellings, key=lambda name: (spellings[name], name == class_key(name), name))
        names = {class_key(name): name for name in ranked}
        if len(names) < 2:
            found = f"only one class, {ranked[-1]!r}" if names else "no labels"
            raise InputError(f"{manifest}: has {found} to learn from; label rows of at least two classes.")
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"{manifest}: has {len(names)} classes, over the limit of {MAX_CLASSES}; check its labels."
            )
        return cls(names[key] for key in sorted(names))

    def number(self, label: str, what: str = "label") -> int:
        """The place of ``label``, however it is spelled."""
        keys: Sequence[str] = [class_key(name) for name in self]
        if class_key(label) not in keys:
            raise InputError(f"its {what}, {label!r}, is not a class of the model; write one of {', '.join(self)}.")
        return keys.index(class_key(label))
