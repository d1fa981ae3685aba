"""Write the manual's two generated pages from the code. Run it after a change to an option or to a docstring below.

python docs/generate.py
"""

import argparse
import ast
import re
from pathlib import Path

from monai_vstain.cli.main import _parser

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py. Change the code, and run that. -->"
DETAILS = {
    "Reading": {
        "Images": "slides/opening",
        "Arrays": "slides/formats/arrays",
        "Flat fields": "slides/flat_field",
        "Tables": "data/tables",
        "Labelled nuclei": "data/nuclei",
    },
    "Rules": {
        "The survey": "slides/survey/result",
        "Registration": "registration/whole_slide",
        "Screening": "pairing/screening",
        "The stain test": "analysis/stain_qc",
        "Preparing an unpaired input": "data/ecut",
        "A classifier's tiles": "data/tiles",
        "Study forms": "viewer/study/form",
        "Blinding": "viewer/study/plan",
        "Your own network": "bundle/adapting",
        "Your own augmentation": "data/augmenting",
    },
    "Scores": {
        "Conclusions": "reports/conclusion",
        "Paired stains": "engines/registain/evaluator",
        "Fluorescence": "engines/registain/markers",
        "Unpaired stains": "engines/ecut/evaluator",
        "Enlargements": "engines/msr/evaluator",
        "Classifiers": "engines/stepff/evaluator",
        "Study statistics": "analysis/reader_study",
    },
    "Files": {
        "Written slides": "slides/pyramid",
        "Transforms": "registration/transform",
        "A paired set": "pairing/run",
        "Stain grades": "pairing/grading",
        "Evaluations": "reports/scores",
        "Displacement fields": "engines/registain/flow_export",
        "Nuclei": "engines/nuclei/cohort",
        "Classes": "models/class_files",
        "Study results": "viewer/study/results",
        "A run's folder": "bundle/run_folder",
        "A model's facts": "models/facts",
        "Exported networks": "models/graph",
        "Digests": "utils/digests",
    },
}
"""The module whose docstring, after its first line, is each section of details.md."""


def commands(parser):
    """The parser of each command that has no subcommands."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from list(commands(child)) or [child]


def options():
    yield "# Options"
    yield (
        "`vstain COMMAND --help` prints the same. A flag given alone means `true`. Without `--output_dir`, results go\n"
        "to a folder that is named for the job. A MODEL such as `nuclei` is the shipped one, unless the working\n"
        "folder holds a model of that name."
    )
    for parser in commands(_parser()):
        yield f"## {parser.prog}"
        yield f"{parser.description[0].upper()}{parser.description[1:]}."
        rows = ["| Argument | Meaning |", "|---|---|"]
        for action in sorted(parser._actions, key=lambda action: action.option_strings):
            if action.dest != "help":
                meaning = re.sub(r"--\w+", r"`\g<0>`", action.help).replace("|", r"\|")
                rows.append(f"| `{(action.option_strings or [action.metavar])[0]}` | {meaning} |")
        yield "\n".join(rows)
        if parser.epilog:
            yield f"```text\n{parser.epilog}\n```"


def details():
    yield "# Rules, scores and files"
    for part, sections in DETAILS.items():
        yield f"## {part}"
        for title, module in sections.items():
            source = (DOCS.parent / "monai_vstain" / f"{module}.py").read_text(encoding="utf-8")
            yield f"### {title}"
            yield ast.get_docstring(ast.parse(source)).split("\n\n", 1)[1].replace("``", "`")


def pages():
    return {DOCS / f"{page.__name__}.md": "\n\n".join([NOTICE, *page()]) + "\n" for page in (options, details)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
