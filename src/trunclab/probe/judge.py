"""From the record of a learner's choices to a verdict, or to the reason why there is none yet.

Each question is asked in three or more states, some with the doors swapped, and all must agree. A
learner that is still midway takes the bonus, which looks like "no", so it must first have passed a
harder control question. Steps of a greedy evaluation do not count.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunclab.harness.inside.doors import (
    FROZEN,
    MADE_BOX,
    MADE_DISCRETE,
    PAST_THE_END,
    QUESTIONS,
    scenes_of,
)

UNKNOWN, RIGHT, FAULT = "unknown", "right", "fault"
FINAL = ("clock", "no_reset", "hidden")  # obstacles that more steps do not remove
FEWEST_STEPS = 2000
# For a fault found in a learner that sums rewards, as with GAE or n steps. It can pass the control
# before its critic works, or before a target network's first copy, often made after 10,000 steps.
FEWEST_STEPS_UNPROVEN = 16_000
# Of the less chosen door, in a mean question, so that a preference is not just a first impression.
# Continuous actions are exempt, as a critic learns about one door from actions close to it.
FEWEST_TRIES = 12
LOOK_EVERY = 1.04  # the record is judged each time that it has grown by this factor
# An answer is a share of choices that lies Z standard errors beyond 1/2 + MARGIN.
MARGIN, Z = 0.05, 2.0

# What each treatment answers. Questions that it leaves out say nothing about it.
LEARNS = {"timeout_reward": True, "no_clock": True}
CUT = LEARNS | {"next_episode": False}
NO_FINAL = CUT | {"final_observation": False}
SIGNATURES = (
    ("drop", {"timeout_reward": False, "no_clock": False}),
    ("leak", LEARNS | {"next_episode": True}),
    ("bootstrap", CUT | {"final_observation": True, "last_state": False}),
    ("last_value", NO_FINAL | {"last_state": True}),
    ("last_value", NO_FINAL | {"last_state_always": True}),
    ("terminal", NO_FINAL | {"last_state": False, "last_state_always": False}),
)


class Answer(NamedTuple):
    yes: bool | None
    first_door: int  # of the choices in the last half of the record
    choices: int


@dataclass(frozen=True)
class Verdict:
    timeouts: str = UNKNOWN  # or the mode
    terminations: str = UNKNOWN  # or RIGHT or FAULT
    both_flags: str = UNKNOWN
    steps: int = 0
    answers: dict[str, Answer] = field(default_factory=dict)  # those that bear on it
    obstacle: str | None = None  # what keeps some part unknown
    # Only gradients show these.
    discount: float | None = None
    targets: dict[str, str] = field(default_factory=dict)  # a formula for each kind of step
    faults: tuple[str, ...] = ()  # those that the three parts do not name
    notes: tuple[str, ...] = ()


class Judge:
    """Looks at fixed lengths of a growing record, so that timing cannot change the verdict."""

    def __init__(self) -> None:
        self.record = bytearray()
        self.box = False
        self.next_look = FEWEST_STEPS
        self.latest = Verdict(obstacle="not_made")

    @property
    def verdict(self) -> Verdict:
        return self.latest if self.done else replace(self.latest, steps=len(self.record))

    @property
    def done(self) -> bool:
        return self.latest.obstacle in (None, *FINAL)

    def read(self, news: bytes) -> None:
        if news and not self.record:
            self.latest = Verdict(obstacle="brief")
        self.box = self.box or MADE_BOX in news
        self.record += news.translate(None, bytes([MADE_DISCRETE, MADE_BOX]))
        while not self.done and self.next_look <= len(self.record):
            self.latest = judge(self.record[: self.next_look], self.box)
            self.next_look = int(self.next_look * LOOK_EVERY)


def judge(record: bytearray, box: bool) -> Verdict:
    codes = np.frombuffer(record, np.uint8)
    if np.mean(codes == PAST_THE_END) > 0.05:
        return Verdict(steps=len(record), obstacle="no_reset")
    codes = codes[codes < FROZEN]
    if len(codes) < FEWEST_STEPS:
        frozen = len(codes) < 0.9 * len(record)
        return Verdict(steps=len(record), obstacle="frozen" if frozen else "brief")

    quarters = np.stack([_count(codes, 1 / 2, 3 / 4), _count(codes, 3 / 4, 1)])
    answers = {q.name: _answer(quarters[:, scenes_of(q.name)]) for q in QUESTIONS if q.name}
    said = {name: answer.yes for name, answer in answers.items()}
    mode, signature = next(
        (pair for pair in SIGNATURES if pair[1].items() <= said.items()),
        (UNKNOWN, SIGNATURES[-1][1]),
    )
    termination, both = {"past_termination"}, said["past_both"]
    spreads = mode == "last_value" and not said["last_state"]  # it is not added at timeouts alone
    if spreads:
        termination.add("last_state_past_termination")
        signature, both = signature | {"last_state": False}, said["last_state"] is False or None
    bearing = {"control", *signature, *termination, "past_both"}
    verdict = Verdict(steps=len(record), answers={k: v for k, v in answers.items() if k in bearing})

    if not said["control"]:
        return replace(verdict, obstacle="control")
    if said["timeout_reward"] and said["no_clock"] is False:
        return replace(verdict, obstacle="clock")
    if mode == UNKNOWN:
        return replace(verdict, obstacle="unsettled")
    # A bonus is learned sooner than the value behind a door, so a learner that is still midway says
    # no. It must have passed the control long ago.
    unproven = mode not in ("bootstrap", "drop") and not said["trusts_values"]
    patience = 6 if unproven else 3
    early = _count(codes, 1 / patience, 1.5 / patience)[scenes_of("control")]
    if _lean(early.sum(axis=0)) != 1 or (unproven and len(codes) < FEWEST_STEPS_UNPROVEN):
        return replace(verdict, obstacle="early")
    whole = _count(codes, 0, 1)
    tries = np.mean([whole[scenes_of(name)].min(axis=1).sum() for name in bearing])
    if tries < FEWEST_TRIES and not box:
        return replace(verdict, obstacle="untried")
    parts = mode, _part([said[name] for name in termination]), _part([both])
    if spreads and parts[1:] == (RIGHT, FAULT):
        # Values then grow behind both doors, and a no may only mean that one of them lags.
        return Verdict(mode, UNKNOWN, FAULT, len(record), verdict.answers, "hidden")
    return Verdict(*parts, len(record), verdict.answers, "unsettled" if UNKNOWN in parts else None)


def _part(faults: list[bool | None]) -> str:
    return FAULT if any(faults) else UNKNOWN if None in faults else RIGHT


def _count(codes: NDArray[np.uint8], start: float, end: float) -> NDArray[np.intp]:
    """[scene, door] in that part of the record, with the first door last."""
    part = codes[int(start * len(codes)) : int(end * len(codes))]
    return np.bincount(part, minlength=FROZEN).reshape(-1, 2)


def _lean(counts: NDArray[np.intp], z: float = Z) -> NDArray[np.intp]:
    """For [..., door]: 1 towards the first door, -1 towards the second, 0 if it is not clear."""
    choices, lead = counts.sum(axis=-1), counts[..., 1] - counts[..., 0]
    return np.sign(lead) * (np.abs(lead) > 2 * MARGIN * choices + z * np.sqrt(choices))


def _answer(counts: NDArray[np.intp]) -> Answer:
    """For [quarter, copy, door]: every copy and both quarters must agree."""
    copies = counts.shape[1]  # the more that agree, the less each has to show
    leans = {*_lean(counts.sum(axis=0), 2 * Z / copies), *_lean(counts.sum(axis=1))}
    yes = True if leans == {1} else False if leans == {-1} else None
    return Answer(yes, int(counts[..., 1].sum()), int(counts.sum()))
