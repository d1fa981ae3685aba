"""What readers are asked, from a short YAML file. docs/study.md describes each key."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from monai_vstain.utils import InputError
from monai_vstain.utils.options import flag, one_of

FORMAT_VERSION = 1
MAX_CHOICES = 200
_READY_MADE = {path.stem: path for path in sorted(Path(__file__).with_name("forms").glob("*.yaml"))}
_MAX_BYTES, _MAX_QUESTIONS, _MAX_STEPS = 1 << 16, 20, 9
_FORM_KEYS = ("format_version", "title", "instructions", "layout", "blinded", "timed", "show", "questions")
_QUESTION_KEYS = ("name", "text", "scale", "choices", "reference")
_CURLY_QUOTES = "\u2018\u201c\u201d\u201e"
_NUMBERED = re.compile(r"([-+]?\d{1,3})(\+|[\s:.=()-]+[^\W\d].*)?")


@dataclass
class Question:
    """``options`` that are ``ordered`` are a scale; ``reference`` is the manifest's column of right answers."""

    name: str
    text: str
    options: list[str]
    ordered: bool
    reference: str

    @property
    def scores(self) -> list[int]:
        """The options' own numbers where those count up or down by one, as ``0, 1+, 2+`` do; otherwise 1, 2, ..."""
        own = [int(match[1]) for match in map(_NUMBERED.fullmatch, self.options) if match]
        steps = {after - before for before, after in itertools.pairwise(own)}
        numbered = len(own) == len(self.options) and steps in ({1}, {-1})
        return own if numbered else list(range(1, len(self.options) + 1))

    @property
    def digits(self) -> list[int]:
        """The key that picks each option: its score, where all of those are digits."""
        return self.scores if set(self.scores) <= set(range(10)) else list(range(1, len(self.options) + 1))


@dataclass
class Form:
    """``show`` holds the manifest's columns that readers see beside an image."""

    title: str
    instructions: str
    side_by_side: bool
    blinded: bool
    timed: bool
    show: list[str]
    questions: list[Question]


class _Slip(yaml.MarkedYAMLError):
    """Valid YAML that would be misread. Its ``problem`` ends with the way out."""


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, so that ``no`` and ``007`` survive, and refuses slips that YAML would misread."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.buffer = re.sub("[\u00a0\u202f]", " ", self.buffer)  # No-break spaces come with pasted text.

    def scan_plain(self) -> yaml.ScalarToken:
        token = super().scan_plain()
        if token.value[0] in _CURLY_QUOTES:
            problem = f"{token.value[0]} is a curly quotation mark; put straight ones around the text"
            raise _Slip(problem=problem, problem_mark=token.start_mark)
        if self.line == token.end_mark.line and self.peek() == "#" and self.peek(1).isdecimal():
            problem = "YAML drops the text from # on; put it all in quotation marks"
            raise _Slip(problem=problem, problem_mark=token.end_mark)
        return token

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise _Slip(problem=f"{key.value!r} is repeated; keep one", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def _entries(content: Any, keys: Collection[str], what: str) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ValueError(f"{what} must hold keys and values; use {', '.join(keys)}")
    if unknown := [key for key in content if key not in keys]:
        raise ValueError(f"{what} has the unknown key {unknown[0]!r}; use {', '.join(keys)}")
    return content


def _text(entries: dict[str, Any], key: str, default: str = "") -> str:
    if not isinstance(value := entries.get(key, default), str):
        raise ValueError(f"{key} must be text; put it in quotation marks")
    return value.strip() or default


def _texts(entries: dict[str, Any], key: str, least: int, most: int, of: str = "") -> list[str]:
    values = entries.get(key, [])
    plain = isinstance(values, list) and all(isinstance(value, str) and value.strip() for value in values)
    if not plain or not least <= len({value.strip().casefold() for value in values}) == len(values) <= most:
        raise ValueError(f"{key}{of} must list {least} to {most} different texts; write them as [first, second]")
    return [value.strip() for value in values]


def _setting(entries: dict[str, Any], key: str, convert: Any, default: str) -> Any:
    value = _text(entries, key, default)
    try:
        return convert(value)
    except ValueError as expected:
        raise ValueError(f"{key} is {value!r}; write {expected}") from None


def _question(content: Any, number: int) -> Question:
    entries = _entries(content, _QUESTION_KEYS, f"question {number}")
    name, reference, ordered = _text(entries, "name"), _text(entries, "reference"), "scale" in entries
    if not name:
        raise ValueError(f"question {number} has no name; give it one")
    if ordered and reference:
        raise ValueError(f"question {name!r} has a reference, which a scale cannot use; write choices: for scale:")
    if ordered == bool("choices" in entries or reference):
        raise ValueError(f"question {name!r} needs either a scale or choices; give one, as in scale: [Poor, Good]")
    key, most = ("scale", _MAX_STEPS) if ordered else ("choices", MAX_CHOICES)
    options = _texts(entries, key, 2, most, f" of question {name!r}") if key in entries else []
    return Question(name, _text(entries, "text", name), options, ordered, reference)


def _form(content: Any) -> Form:
    entries = _entries(content, _FORM_KEYS, "the form")
    if _text(entries, "format_version", "1") != str(FORMAT_VERSION):
        raise ValueError(f"its format_version is not {FORMAT_VERSION}; correct it, or upgrade monai-vstain")
    listed = entries.get("questions")
    if not isinstance(listed, list) or not 0 < len(listed) <= _MAX_QUESTIONS:
        raise ValueError(f"questions must list 1 to {_MAX_QUESTIONS} questions; start each with '- name:'")
    questions = [_question(entry, number) for number, entry in enumerate(listed, 1)]
    if len({question.name for question in questions}) < len(questions):
        raise ValueError("two questions have one name; rename one")
    return Form(
        title=_text(entries, "title", "Reader study"),
        instructions=_text(entries, "instructions"),
        side_by_side=_setting(entries, "layout", one_of("mixed", "side_by_side"), "mixed") == "side_by_side",
        blinded=_setting(entries, "blinded", flag, "true"),
        timed=_setting(entries, "timed", flag, "false"),
        show=_texts(entries, "show", 0, 9),
        questions=questions,
    )


def read_form(source: Path | str) -> Form:
    """A ready-made form by its name, or the one in a YAML file."""
    path = _READY_MADE.get(str(source)) or Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"{source}: no such form; give a YAML file, or one of {', '.join(_READY_MADE)}.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: is above {_MAX_BYTES >> 10} KiB, the limit for a form; give the right file.")
    try:
        return _form(yaml.load(path.read_bytes(), _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = ": indent with spaces, and put text that holds a colon or starts with a sign in quotation marks"
        hint *= isinstance(error, yaml.scanner.ScannerError)
        way_out = "" if isinstance(error, _Slip) else f"; correct the YAML{hint}"
        raise InputError(f"{path}, line {line}: {error.problem}{way_out}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: is not YAML in UTF-8; save it as that.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
