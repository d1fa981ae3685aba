"""What readers are asked, from a short YAML file.

- ``questions`` alone is needed. ``title`` and ``instructions`` are shown, as are the manifest's columns in ``show``.
- ``layout`` is ``mixed`` (default) or ``side_by_side``. ``blinded: false`` names each image's kind. ``timed: true``
  tells readers that they are timed, and makes answers final.
- A ``scale`` has up to 9 steps, scored from 1. Steps numbered in a row, as ``[0, 1+, 2+]``, score their own numbers. A
  first or last step such as ``Not assessable`` has no score; ``unscored`` lists such steps itself.
- ``choices`` are up to 200, by default the values of the ``reference`` column, against which they are scored.
- Side by side and named, questions are about the generated image. Blinded, the images are A and B in random order, and
  a question whose choices name them is asked once of the pair. ``about: pair`` or ``about: image`` says which.
- ``margin`` is by how much generated images may be worse and still be non-inferior: in steps, or as ``5%`` of accuracy
  or of pairs. ``better: lower`` says that a low score is good.

Text that holds a colon, ``#`` or a comma, or starts with a sign, needs straight quotation marks.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from monai_vstain.utils import InputError
from monai_vstain.utils.options import flag, one_of
from monai_vstain.utils.text import read_text

FORMAT_VERSION = 1
MAX_CHOICES = 200
_READY_MADE = {path.stem: path for path in sorted(Path(__file__).with_name("forms").glob("*.yaml"))}
_MAX_BYTES, _MAX_QUESTIONS, _MAX_STEPS = 1 << 16, 20, 9
_FORM_KEYS = ("format_version", "title", "instructions", "layout", "blinded", "timed", "show", "questions")
_QUESTION_KEYS = ("name", "text", "scale", "choices", "reference", "about", "unscored", "margin", "better")
_CURLY_QUOTES = "\u2018\u201c\u201d\u201e"
_NUMBERED = re.compile(r"([-+]?\d{1,3})(\+|[\s:.=()-]+[^\W\d].*)?")
_NO_JUDGEMENT = re.compile(
    r"^n/?a$|not applicable|(not |non-?|un)(assess|evalu)|(do not|don.t) know|"
    r"(cannot|can.t|unable to) (be )?(assess|evalu|grad|judg|say|scor|tell)",
    re.IGNORECASE,
)
# As a first step, these may be the lowest score.
_NO_JUDGEMENT_AT_END = re.compile(r"(not |non-?|un)(read|interpret|grad|scor|sure|known)|indeterminate", re.IGNORECASE)
_SIDE = re.compile(r"\b(?:(A)|B)\b|^(?i:(left)|right)(?: image)?$")


def _own_numbers(steps: Sequence[str]) -> list[int]:
    """The numbers that ``steps`` start with, where all have one and those count up or down by one."""
    own = [int(match[1]) for match in map(_NUMBERED.fullmatch, steps) if match]
    strides = {after - before for before, after in itertools.pairwise(own)}
    return own if len(own) == len(steps) and strides in ({1}, {-1}) else []


def _side(option: str) -> int | None:
    """0 where it picks image A, 1 for B, and None for neither, as "A and B are alike" does."""
    named = [int(not any(match.groups())) for match in _SIDE.finditer(option)]
    return named[0] if len(set(named)) == 1 or (named and " than " in option) else None


@dataclass
class Question:
    """One question.

    Attributes:
        ordered: whether ``options`` are a scale.
        reference: the manifest's column of right answers.
        about_pair: whether it is asked once of a blinded pair, whose images its options name as A and B.
        unscored: the steps that have no score; None to tell them by their words.
        margin: by how much generated images may be worse than real ones, and still be non-inferior.
    """

    name: str
    text: str
    options: list[str]
    ordered: bool
    reference: str
    about_pair: bool = False
    unscored: list[str] | None = None
    margin: float | None = None
    lower_is_better: bool = False

    def _scored_steps(self) -> list[str]:
        if self.unscored is not None:
            return [option for option in self.options if option not in self.unscored]
        first, *middle, last = self.options
        keeps_last = not (_NO_JUDGEMENT.search(last) or _NO_JUDGEMENT_AT_END.match(last))
        steps = [first] * (not _NO_JUDGEMENT.search(first)) + middle + [last] * keeps_last
        numbered = list(itertools.takewhile(lambda step: re.search(r"\d", step), steps))
        return numbered if _own_numbers(numbered) and len(steps) == len(numbered) + 1 else steps

    @property
    def scores(self) -> list[int | None]:
        """Each step's own number where those run as ``0, 1+, 2+`` do, else 1, 2, ...; None for "Not assessable"."""
        steps = self._scored_steps() if self.ordered else []
        scores = dict(zip(steps, _own_numbers(steps) or itertools.count(1), strict=False))
        return [scores.get(option) for option in self.options]

    @property
    def sides(self) -> list[int | None]:
        """The image that each option picks, from the left."""
        return [_side(option) for option in self.options]

    @property
    def digits(self) -> list[int]:
        """The number to type for each option: its score, where all of those are digits."""
        used = set(self.scores) - {None}
        if not used or not used <= set(range(10)):
            return list(range(1, len(self.options) + 1))
        free = (digit for digit in (*range(1, 10), 0) if digit not in used)
        return [next(free) if score is None else score for score in self.scores]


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


def _margin(text: str) -> float | None:
    if text and not (re.fullmatch(r"\d{0,3}\.?\d+ ?%?", text) and float(text.rstrip("%"))):
        raise ValueError("a number above 0, such as 0.5 or 10%")
    return float(text.rstrip("%")) / (100 if "%" in text else 1) if text else None


def _settle_subject(question: Question, entries: dict[str, Any], blinded_pair: bool) -> None:
    """Options that name A and B are about the pair, unless they go on to a grade C."""
    names_both = {0, 1} <= set(question.sides) and not question.reference
    usual = blinded_pair and names_both and not any(re.search(r"\bC\b", option) for option in question.options)
    if _setting(entries, "about", one_of("image", "pair"), "pair" if usual else "image") == "image":
        return
    if not (blinded_pair and names_both):
        raise ValueError(
            f"question {question.name!r} is about the pair; use layout: side_by_side, blinded, with no reference and "
            "with choices that name the images, as in choices: [A, B, No difference]"
        )
    question.about_pair, question.ordered = True, False


def _check_scoring(question: Question, named_pair: bool) -> None:
    name, scores = f"question {question.name!r}", [score for score in question.scores if score is not None]
    if question.unscored and not (question.ordered and set(question.unscored) <= set(question.options)):
        raise ValueError(f"{name} lists under unscored what is no step of its scale; spell them alike")
    if question.ordered and len(scores) < 2:
        raise ValueError(f"{name} has fewer than two steps with a score; list those that have none under unscored")
    if question.margin is None:
        return
    if named_pair or not (question.ordered or question.reference or question.about_pair):
        raise ValueError(f"{name} does not score real images against generated ones; take out its margin")
    if question.margin >= (span := max(scores) - min(scores) if scores else 1):
        raise ValueError(f"{name} has a margin that any result would meet; give one below {span}")


def _question(content: Any, number: int, side_by_side: bool, blinded: bool) -> Question:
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
    question = Question(name, _text(entries, "text", name), options, ordered, reference)
    question.unscored = _texts(entries, "unscored", 0, _MAX_STEPS) if "unscored" in entries else None
    question.margin = _setting(entries, "margin", _margin, "")
    question.lower_is_better = _setting(entries, "better", one_of("higher", "lower"), "higher") == "lower"
    _settle_subject(question, entries, side_by_side and blinded)
    _check_scoring(question, side_by_side and not blinded)
    return question


def _form(content: Any) -> Form:
    entries = _entries(content, _FORM_KEYS, "the form")
    if _text(entries, "format_version", "1") != str(FORMAT_VERSION):
        raise ValueError(f"its format_version is not {FORMAT_VERSION}; correct it, or upgrade monai-vstain")
    listed = entries.get("questions")
    if not isinstance(listed, list) or not 0 < len(listed) <= _MAX_QUESTIONS:
        raise ValueError(f"questions must list 1 to {_MAX_QUESTIONS} questions; start each with '- name:'")
    side_by_side = _setting(entries, "layout", one_of("mixed", "side_by_side"), "mixed") == "side_by_side"
    blinded = _setting(entries, "blinded", flag, "true")
    questions = [_question(entry, number, side_by_side, blinded) for number, entry in enumerate(listed, 1)]
    if len({question.name for question in questions}) < len(questions):
        raise ValueError("two questions have one name; rename one")
    return Form(
        title=_text(entries, "title", "Reader study"),
        instructions=_text(entries, "instructions"),
        side_by_side=side_by_side,
        blinded=blinded,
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
        return _form(yaml.load(read_text(path), _Loader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = ": indent with spaces, and put text that holds a colon or starts with a sign in quotation marks"
        hint *= isinstance(error, yaml.scanner.ScannerError)
        way_out = "" if isinstance(error, _Slip) else f"; correct the YAML{hint}"
        raise InputError(f"{path}, line {line}: {error.problem}{way_out}.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: is not YAML; give the right file.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from None
