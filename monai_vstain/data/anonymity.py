"""What a model may tell of its training rows once it is shared: codes in place of names."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from monai_vstain.data.manifest import Row
from monai_vstain.utils import digest_values

Entry = Mapping[str, str]
_KEPT = ("split", "digest", "fold", "codes")
_MOST_COST, _TOTAL_COST = 12, 20
"""Powers of two, of scrypt's cost: about 10 ms for one name, and less where all would take over two seconds."""
_SIMULATED = "SIMULATED DATA, as the manifest notes: these scores say nothing about real scans."


@lru_cache(maxsize=1 << 17)
def _code(name: str, key: str) -> str:
    """A salted hash that is slow to compute, since patients' numbers are few enough to try."""
    cost, _, salt = key.partition(".")
    n = 2 ** min(max(int(cost), 1), _MOST_COST)
    return f"{key}.{hashlib.scrypt(name.encode(), salt=salt.encode(), n=n, r=8, p=1, dklen=8).hex()}"


def _names_in(entry: Entry) -> set[str]:
    """The group, patient and slide of an entry that still has them in plain text."""
    return {name.casefold() for name in (entry.get("group", ""), *entry.get("ties", "").split("\n"))} - {""}


def without_names(record: Sequence[Entry]) -> list[dict[str, str]]:
    """``record`` as ``model.json`` stores it. :class:`KnownPatients` can still tell whether it has a given patient.

    >>> sorted(without_names([{"id": "a.tif", "group": "Doe", "split": "train", "digest": "0f"}])[0])
    ['codes', 'digest', 'split']
    """
    count = len({name for entry in record for name in _names_in(entry)})
    cost = max(min(_TOTAL_COST - math.ceil(math.log2(count or 1)), _MOST_COST), 1)
    key = f"{cost}.{digest_values('salt', sorted(entry['digest'] for entry in record))[:8]}"
    return [
        {"codes": " ".join(sorted(_code(name, key) for name in _names_in(entry)))}
        | {field: entry[field] for field in _KEPT if field in entry}
        for entry in record
    ]


class KnownPatients:
    """Finds rows' groups, patients and slides in a model's record, where they stand as codes or as names."""

    def __init__(self, record: Iterable[Entry]) -> None:
        self._plain: dict[str, Entry] = {}
        self._coded: dict[str, Entry] = {}
        for entry in record:
            self._plain |= dict.fromkeys(_names_in(entry), entry)
            self._coded |= dict.fromkeys(re.findall(r"\d+\.\w+\.\w+", entry.get("codes", "")), entry)
        self._keys = {code.rpartition(".")[0] for code in self._coded}

    def __bool__(self) -> bool:
        """Whether the record names anyone."""
        return bool(self._plain or self._coded)

    def entry_of(self, name: str) -> Entry | None:
        """An entry of the record that has this name, in any letter case."""
        coded = (self._coded.get(_code(name.casefold(), key)) for key in sorted(self._keys))
        return self._plain.get(name.casefold()) or next(filter(None, coded), None)

    def among(self, rows: Iterable[Row]) -> list[str]:
        """The names in ``rows`` that the record has."""
        return sorted(filter(self.entry_of, {name for row in rows for name in row.ties.values()}))


def shareable_notes(notes: Iterable[str], record: Iterable[Entry]) -> list[str]:
    """``notes`` without what may name a patient or a file of ``record``.

    Our own notes list names in brackets or after "such as", and those go. Of a manifest's free text, only the word
    "simulated" counts.

    >>> shareable_notes(["Shared groups (Doe, Roe).", "The manifest notes: Doe's biopsy"], [])
    ['Shared groups.']
    """
    names = {
        name for entry in record for name in (*_names_in(entry), entry.get("id", "").partition("::")[0].casefold())
    }
    names = {name for name in names if len(name) > 3 or not (name.isalpha() or name.isdecimal() or not name)}
    kept = []
    for note in notes:
        if note.startswith("The manifest notes:"):
            kept += [_SIMULATED] if re.search(r"(?<!not )(?<!-)\bsimulated\b", note, re.IGNORECASE) else []
        else:
            plain = re.sub(r" \(.*\)|, such as .*?(?=\.( [A-Z]|$))", "", note, flags=re.DOTALL)
            kept += [] if any(name in plain.casefold() for name in names) else [plain]
    return list(dict.fromkeys(kept))
