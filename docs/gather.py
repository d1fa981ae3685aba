"""Copy the manual into a folder for mkdocs, and write the page from which it generates the component reference.

python docs/gather.py build/manual
"""

import ast
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = ("*.md", "LICENSE", "docs/**/*.md", "docs/**/*.jpg", "bundles/*/docs/*.md", "bundles/**/LICENSE")
TUTORIALS = ("tutorials/*.md", "tutorials/*.ipynb")
PACKAGES = ("slides", "transforms", "networks", "losses", "metrics", "inferers", "analysis", "models", "engines")


def reference():
    """An entry for each class and function that a package's stub exports."""
    yield "# Component reference"
    for package in PACKAGES:
        yield f"## monai_vstain.{package}"
        for line in ast.parse((ROOT / "monai_vstain" / package / "__init__.pyi").read_text()).body:
            if isinstance(line, ast.ImportFrom):
                for name in (alias.name for alias in line.names if not alias.name.isupper()):
                    yield f"::: monai_vstain.{package}.{line.module}.{name}\n    options: {{heading_level: 3}}"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for path in (path for pattern in FILES + TUTORIALS for path in ROOT.glob(pattern)):
        copy = folder / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    (folder / "reference.md").write_text("\n\n".join(reference()) + "\n")
