"""``vstain export``: a model for other programs."""

from __future__ import annotations

from pathlib import Path

from monai_vstain.bundle.export import EXPORT_FILES, export_model


def export(model: str, output_dir: Path = Path("exported"), scale: int | None = None, overwrite: bool = False) -> None:
    written = export_model(model, output_dir, scale, overwrite)
    for folder in written:
        print(f"Wrote {', '.join(str(folder / name) for name in EXPORT_FILES)}")
    if not written:
        print(f"Already exported: {output_dir}")
