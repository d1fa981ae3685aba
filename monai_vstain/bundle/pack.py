"""A trained model as a zip that is safe to share."""

from __future__ import annotations

import re
import zipfile
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_vstain.bundle.installed import bundle_folder
from monai_vstain.bundle.run_folder import write_run_folder
from monai_vstain.data.anonymity import shareable_notes
from monai_vstain.models import (
    REGISTRATION_FILE,
    Facts,
    load_model,
    load_tensors,
    locate_model,
    make_model,
    save_tensors,
)
from monai_vstain.utils import Result, all_or_nothing, digest_values, staged_file, write_atomically

_QUALITY = "\n## Measured quality\n\n"
_COMPANIONS = (REGISTRATION_FILE, Path("models/discriminator.pt"))


def _card(folder: Path, facts: Facts, model_id: str) -> str:
    """The run's card. Release 0.1.0 wrote notes with names below its scores."""
    path = folder / "docs/README.md"
    text = path.read_text("utf-8", "replace") if path.is_file() else f"# {facts.bundle}\n\n| Model id | |\n"
    head, heading, rest = re.sub(r"\| Model id \|.*", f"| Model id | {model_id} |", text).partition("\n## Scores on")
    if facts != facts.anonymous():
        names = [*facts.trained_on, *(e for each in getattr(facts, "helpers", {}).values() for e in each["trained_on"])]
        parts = (
            [part] if part.startswith(("|", " ", "#")) else shareable_notes([part.replace("\\", "")], names)
            for part in rest.split("\n\n")
        )
        rest = "\n\n".join(dict.fromkeys(part for kept in parts for part in kept))
    return head + heading + rest


def _comment(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment.decode(errors="replace")
    except (OSError, zipfile.BadZipFile):
        return None


def pack_model(model: Path | str, output_dir: Path | str = ".", overwrite: bool = False) -> Path:
    """Write ``NAME.zip`` with a model's weights, configs, card and licence, and return its path.

    The configs are written anew from the installed bundle, so nothing that a received folder would run is passed on.

    Args:
        model: a run's folder, a zip, or the name of a shipped model.
        output_dir: where the zip goes.
        overwrite: replace another file of that name.
    """
    folder = locate_model(model)
    loaded = load_model(folder, "cpu")
    shared = make_model(loaded.facts.anonymous(), loaded.network)
    name = Path(model).resolve().name.removesuffix(".zip")
    path = Path(output_dir) / f"{name}.zip"
    with TemporaryDirectory() as scratch:
        weights, card = dict(loaded.network.state_dict()), _card(folder, loaded.facts, shared.id)
        if quality := getattr(shared, "quality", None):  # 'evaluate --store' may have measured it after training.
            card = f"{card.partition(_QUALITY)[0]}{_QUALITY}{quality.describe().capitalize()}\n"
        with all_or_nothing(alone=True):
            write_run_folder(Path(scratch), bundle_folder(shared.facts.bundle), shared.facts, weights)
            write_atomically(Path(scratch, "docs/README.md"), card)
            for companion in (each for each in _COMPANIONS if (folder / each).is_file()):
                save_tensors(scratch / companion, load_tensors(folder / companion))
        files = sorted(file for file in Path(scratch).rglob("*") if file.is_file())
        job = digest_values(shared.id, asdict(shared.facts), card)
        with Result([path], job, overwrite, [Path(model)], lambda: _comment(path)) as result:
            if not result.finished:
                with staged_file(path) as packed, zipfile.ZipFile(packed, "w") as archive:
                    archive.comment = job.encode()
                    for file in files:
                        entry = zipfile.ZipInfo(file.relative_to(scratch).as_posix())
                        entry.external_attr = 0o644 << 16
                        archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return path
