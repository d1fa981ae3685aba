"""Scenes that follow their files, and a cohort of them."""

from __future__ import annotations

import functools
import threading
from pathlib import Path
from typing import Any

from monai_vstain.slides import open_slide
from monai_vstain.utils import InputError
from monai_vstain.viewer.results import images_by_name
from monai_vstain.viewer.scene import Scene, open_scene
from monai_vstain.viewer.verdicts import Verdict

_OPEN_SCENES = 4
Stamps = dict[Path, tuple[int, ...] | None]


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class LiveScene:
    """``scene``, opened anew when one of its files is replaced. ``version`` then changes."""

    def __init__(self, scene: Scene) -> None:
        self._lock = threading.Lock()
        self._take(scene)

    def _take(self, scene: Scene) -> None:
        self.scene = scene
        self._opened = self._seen = self._stamps()
        self.version = str(hash(tuple(self._opened.items())))

    def _stamps(self) -> Stamps:
        return {path: _stamp(path) for path in self.scene.files}

    def changes(self) -> str:
        """In words; empty while all files are as they were opened."""
        names = [path.name for path, stamp in self._stamps().items() if stamp != self._opened.get(path)]
        return f"Changed while open: {', '.join(names)}." if names else ""

    def refresh(self) -> None:
        """Open it anew if files have changed, but not since the last call: they may still be being written."""
        with self._lock:
            last, self._seen = self._seen, self._stamps()
            if last == self._seen != self._opened:
                changes, scene = self.changes(), self.scene.reopen()
                scene.cautions.insert(0, f"{changes} This is the new state.")
                self._take(scene)


class Cohort:
    """The stains and enlargements in ``folder``, each opened when it is asked for.

    Args:
        folder: which ``vstain infer`` wrote.
        inputs: the manifest or folder that it was given, so that each result is shown beside its input.
        options: for :func:`open_scene`.
    """

    def __init__(self, folder: Path, inputs: Path | None = None, **options: Any) -> None:
        self.folder, self._options = folder, options
        self._names = list(images_by_name(folder))
        if not self._names:
            raise InputError(f"--results {folder}: holds no stain or enlargement; give the slide to show as well.")
        self._inputs: dict[str, Any] = {}
        if inputs:
            from monai_vstain.data import list_inputs  # Takes a second to import.

            self._inputs = {item.name: item for item in list_inputs(inputs)}
            stained = set(map(self._input_name, self._names))
            self._names += [name for name in self._inputs if name not in stained]
        self._lock, self._open = threading.Lock(), functools.lru_cache(_OPEN_SCENES)(self._scene)

    def _input_name(self, name: str) -> str:
        """Without the target's name, which follows it in the results of a model that has several."""
        return name if name in self._inputs else name.rpartition(".")[0]

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, number: int) -> LiveScene:
        with self._lock:
            return self._open(self._names[number])

    def _scene(self, name: str) -> LiveScene:
        image, item = images_by_name(self.folder).get(name), self._inputs.get(self._input_name(name))
        if item:
            options: dict[str, Any] = self._options | {"mpp": item.row.mpp or self._options.get("mpp")}
            results = self.folder if name in images_by_name(self.folder) else None
            return LiveScene(open_scene(["|".join(map(str, item.paths))], results=results, **options))
        if not image:
            raise InputError(f"{self.folder}: holds no stain of {name}; run 'vstain infer' on it again.")
        return LiveScene(open_scene([image], results=self.folder))

    def _verdict(self, name: str, image: Path | None) -> Verdict:
        if not image:
            return Verdict("unknown", "Its stain is missing.")
        try:
            with open_slide(image) as slide:
                return Verdict.read(self.folder / f"{name}.trust.json", slide.provenance)
        except (InputError, OSError):
            return Verdict("unknown", f"{image.name} is damaged.")

    def entries(self) -> list[dict[str, Any]]:
        """What the list shows of each, as the files are now, worst first."""
        images = images_by_name(self.folder)
        self._names += [name for name in images if name not in self._names]
        entries: list[dict[str, Any]] = [
            {"number": number, "name": name, "verdict": self._verdict(name, images.get(name))._asdict()}
            for number, name in enumerate(self._names)
        ]
        return sorted(entries, key=lambda entry: entry["verdict"]["rank"])
