"""``study.json``, the key to a study: which image is which, and what each reader sees when.

Readers know an image only by its place in their own order, and reach only their current trial and the one before. Every
image is sent as a bare bitmap, so not even its length depends on its content.

A case's two images get the coarser pixel size and are cut to one size, of at most 4096 px; if any image has no partner,
all are. A cut of over 10% of a side needs ``--field_size``. Each is flipped and turned at random, and at least half of
the cases lie between its two versions.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from monai_vstain.utils import InputError, locked, refuse_newer, write_json
from monai_vstain.viewer.study.form import Form, Question

FORMAT_VERSION = 2
PLAN_FILE, IMAGES = "study.json", "images"
KINDS, PAIR = ("real", "generated"), "pair"


@dataclass
class Case:
    """One row of the manifest.

    Attributes:
        images: file names in ``images/``, by kind; one may be absent.
        mpp: the pixel size of both, in µm.
        shown: what readers see of the row, by column.
        references: the right answers, by question.
        columns: the whole row, for the results.
    """

    id: str
    group: str
    images: dict[str, str]
    mpp: float | None
    shown: dict[str, str]
    references: dict[str, str]
    columns: dict[str, str]


class Trial(NamedTuple):
    """One screen: the ``kinds`` of a case from left to right. ``turn`` is quarter turns, plus 4 if mirrored first."""

    case: int
    kinds: Sequence[str]
    turn: int


@dataclass
class Reader:
    name: str
    token: str
    trials: list[Trial]


@dataclass
class Plan:
    """``notes`` are what a reader of the results should know."""

    form: Form
    cases: list[Case]
    readers: list[Reader]
    seed: int
    simulated: bool
    notes: list[str]

    def asked(self, trial: Trial) -> dict[str, list[Question]]:
        """The questions on each kind of image, and then on the pair. A named real image is not asked about."""
        kinds = ("generated",) if self.form.side_by_side and not self.form.blinded else trial.kinds
        asked = {kind: [q for q in self.form.questions if q.about_pair == (kind == PAIR)] for kind in (*kinds, PAIR)}
        return {kind: questions for kind, questions in asked.items() if questions}

    def letters(self, trial: Trial) -> dict[str, str]:
        """What a reader knows each kind as, in a blinded pair."""
        return dict(zip(trial.kinds, "AB", strict=True)) if self.form.side_by_side and self.form.blinded else {}


def draw_trials(cases: Sequence[Case], form: Form, draw: random.Random) -> list[Trial]:
    """One reader's trials. Neither a trial's place nor its turn says anything about its kind.

    Unless the form pairs them, one version of each of the n paired cases comes first, real and generated equally
    often, and the other after at least n // 2 further images, turned another way.
    """
    order = draw.sample(range(len(cases)), len(cases))
    paired = [case for case in order if len(cases[case].images) == 2]
    first = draw.randrange(2)
    leads = draw.sample([(first + n) % 2 for n in range(len(paired))], len(paired))
    versions = [(KINDS[lead], KINDS[1 - lead]) for lead in leads]
    if form.side_by_side:
        pairs = zip(paired, versions, strict=True)
        return [Trial(case, kinds if form.blinded else KINDS, draw.randrange(8)) for case, kinds in pairs]
    early, late = [], []
    for place, (case, kinds) in enumerate(zip(paired, versions, strict=True)):
        turns = draw.sample(range(8), 2)
        early.append(Trial(case, kinds[:1], turns[0]))
        late.append((place + draw.random() * len(paired) / 2, Trial(case, kinds[1:], turns[1])))
    trials = early + [trial for _, trial in sorted(late)]
    for case in order:
        if len(cases[case].images) == 1:
            trials.insert(draw.randint(0, len(trials)), Trial(case, tuple(cases[case].images), draw.randrange(8)))
    return trials


def write_plan(folder: Path, plan: Plan) -> None:
    write_json(folder / PLAN_FILE, {"format_version": FORMAT_VERSION, **asdict(plan)})


def read_plan(folder: Path) -> Plan:
    path = folder / PLAN_FILE
    if not path.is_file():
        raise InputError(f"{folder}: holds no {PLAN_FILE}; give the --output_dir of 'vstain study create'.")
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path, content.pop("format_version"), FORMAT_VERSION)
        questions = [Question(**question) for question in content["form"]["questions"]]
        content["form"] = Form(**content["form"] | {"questions": questions})
        content["cases"] = [Case(**case) for case in content["cases"]]
        content["readers"] = [
            Reader(**reader | {"trials": [Trial(*trial) for trial in reader["trials"]]})
            for reader in content["readers"]
        ]
        return Plan(**content)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: is damaged ({error}); restore it from a copy.") from error


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep a study from being made anew while it is served."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / IMAGES))
        except InputError:
            raise InputError(f"{folder}: another 'vstain study' is serving or creating it; stop that first.") from None
        yield
