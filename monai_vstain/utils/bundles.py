"""Where the bundles that come with the package lie."""

from __future__ import annotations

from pathlib import Path


def installed_bundles() -> dict[str, Path]:
    """Each bundle's folder, by name."""
    package = Path(__file__).resolve().parents[1]
    root = package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"  # Wheel or checkout.
    return {folder.name: folder for folder in sorted(root.iterdir()) if (folder / "configs").is_dir()}
