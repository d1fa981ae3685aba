import re
import runpy
import shlex
from pathlib import Path

import pytest

from monai_vstain.cli.main import _parser

ROOT = Path(__file__).parents[1]
PAGES = [
    page for pattern in ("*.md", "docs/*.md", "tutorials/*.md", "bundles/*/docs/*.md") for page in ROOT.glob(pattern)
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert path.read_text() == text, "Run python docs/generate.py."


def shown_commands(page):
    """The arguments of each ``vstain`` command in a page's code blocks."""
    lines = re.findall(r"^(?: {4})?(?:torchrun .*)?vstain (.*)", page.read_text(), re.M)
    return [shlex.split(line.replace("$SLURM_ARRAY_TASK_ID", "0"), comments=True) for line in lines]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_shown_is_understood(page):
    for arguments in shown_commands(page):
        _parser().parse_args(arguments)
    for script in re.findall(r"benchmarks/\w+\.py", page.read_text()):
        assert (ROOT / script).exists(), script


def test_the_readme_shows_commands_and_leads_to_every_page():
    assert ["view", "slide.ome.tif", "--results", "stained"] in shown_commands(ROOT / "README.md")
    linked = set(re.findall(r"\]\((docs/\w+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
