"""A verdict in plain words: what was seen, what it means, and what to do next."""

import shlex
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from trunclab.probe.judge import FAULT, FEWEST_STEPS, FINAL, UNKNOWN, Verdict


class Obstacle(NamedTuple):
    progress: str
    reason: str
    remedy: str | None = None  # None if more steps may be all that it takes


OBSTACLES = {
    "not_made": Obstacle(
        "waiting for the script to make the environment",
        "The script never made the probe's environment.",
        "See that the id reaches gymnasium.make, and that the command keeps PYTHONPATH.",
    ),
    "brief": Obstacle(
        "collecting choices", f"No answer can rest on fewer than {FEWEST_STEPS:,} steps."
    ),
    "frozen": Obstacle(
        "the policy neither explores nor changes",
        "The policy kept repeating its actions, as in an evaluation.",
        "Run the script's training, with exploration.",
    ),
    "control": Obstacle(
        "waiting for it to learn the control question",
        "The script has not learned the control question, which has no timeout in it. It may need "
        "more steps, a shorter warm-up, or more exploration.",
    ),
    "early": Obstacle(
        "it has learned the control question; giving its values time to settle",
        "The script has learned the control question, but its values may still be on their way.",
    ),
    "untried": Obstacle(
        "waiting for it to try every door",
        "The script has hardly tried some doors. It may need more steps, or more exploration.",
    ),
    "unsettled": Obstacle(
        "waiting for the last answers",
        "Its answers are not yet clear, or fit no known treatment. More exploration may help.",
    ),
    "clock": Obstacle(
        "",
        "The learner tells an episode's first step from its last, so it sees a clock or remembers. "
        "With a clock, as in time_aware, it is right to end the future at a timeout.",
        "To probe its targets, switch off its time feature, frame stack or recurrence.",
    ),
    "hidden": Obstacle(
        "",
        "These two faults can hide one at terminations.",
        "Put them right, and probe again.",
    ),
    "no_reset": Obstacle(
        "",
        "The script goes on stepping episodes that have ended.",
        "Reset when `terminated or truncated`, and switch off any repeating of actions.",
    ),
}
TARGET = "target = reward + gamma * (1 - terminated) * value(final_observation)"
GAE = "advantage = target - value(state) + gamma * lam * (1 - (terminated | truncated)) * advantage"
RIGHT_MODES = {
    "bootstrap": "At a timeout the target adds the value of the final observation. That is right "
    "when the limit only serves training.",
    "drop": "A timeout's step is never learned from. That biases no value, and costs one step an "
    "episode.",
}
WRONG_MODES = {
    "terminal": "At a timeout the target is the reward alone, as if the task had ended. Unless the "
    "learner sees the time that is left, the world seems to end at random, and its values shrink.",
    "last_value": "At a timeout the target adds the value of the state before the last step, not "
    "of the one that the step led to. The last action is never credited with where it leads.",
    "leak": "At a timeout the value of the next episode flows into this one. Either the reset's "
    "observation is stored as the successor, or the trace or n-step window runs on, or the step "
    "on which a vector environment resets is learned from.",
}
SUCCESSOR = (
    "final_observation is what step() returned before any reset. A vector environment that resets "
    'on the same step has it in info["final_obs"], or info["final_observation"] in Gymnasium 0.29. '
    "One that resets on the next step returns it; never learn from that next step."
)
PAST_TERMINATION = "A termination has no future, yet the target adds one."
PAST_BOTH = (
    "When the task ends on the very last step, both flags are true. That is a termination, and the "
    "script does not take it for one. `1 - done + truncated` does this, as does any test of "
    "`truncated` or of the step count alone:"
)
EVIDENCE = {
    "control": "learns at all (the control)",
    "timeout_reward": "learns from a timeout's reward",
    "no_clock": "cannot tell an episode's first step from its last",
    "final_observation": "values a timeout's final observation",
    "next_episode": "values the episode after a timeout",
    "last_state": "values the state before a timeout, and not before both flags",
    "last_state_always": "values the state before the limit, whatever the flags",
    "past_termination": "values what follows a termination",
    "last_state_past_termination": "values the state before a termination",
    "past_both": "takes both flags for something other than a termination",
}


@dataclass(frozen=True, repr=False)
class ProbeResult(Verdict):
    """True if every ending is handled rightly, so that `assert result` explains a failure."""

    seconds: float = 0.0
    script_status: int | None = None  # None if the probe stopped it
    output: str = ""  # the last that it wrote
    task_id: str = ""

    @property
    def exit_status(self) -> int:
        if self.timeouts in WRONG_MODES or FAULT in (self.terminations, self.both_flags):
            return 1
        return 2 if self.obstacle else 0

    def __bool__(self) -> bool:
        return self.exit_status == 0

    def __repr__(self) -> str:
        parts = [
            f"timeouts: {self.timeouts}\nterminations: {self.terminations}\n"
            f"both flags: {self.both_flags}",
            *self._meaning(),
            *self._evidence(),
            *self._obstacle(),
        ]
        return "\n\n".join(parts)

    def _meaning(self) -> list[str]:
        parts = []
        if self.timeouts != UNKNOWN:
            parts.append(_wrap((RIGHT_MODES | WRONG_MODES)[self.timeouts]))
        if self.timeouts in WRONG_MODES:
            modes = f"truncation_mode=bootstrap,{self.timeouts}"
            sweep = shlex.join(["env=gym", f"env.id={self.task_id}", "algo=ppo", modes])
            parts += [
                f"The corrected target and, with GAE, the corrected trace:\n  {TARGET}\n  {GAE}",
                _wrap(SUCCESSOR),
                f"To measure what the fault costs on your task:\n  trunclab-train -m {sweep}",
            ]
        if self.terminations == FAULT:
            parts.append(f"{PAST_TERMINATION} The corrected target:\n  {TARGET}")
        if self.both_flags == FAULT:
            parts.append(
                f"{_wrap(PAST_BOTH)}\n  timeout = truncated and not terminated\n  {TARGET}"
            )
        if FAULT in (self.terminations, self.both_flags):
            check = f"trunclab-check {shlex.quote(self.task_id)}"
            parts.append(f"To see how often your task ends that way:\n  {check}")
        return parts

    def _evidence(self) -> list[str]:
        if not self.answers:
            return []
        lines = [
            f"After {self.steps:,} steps and {self.seconds:.0f} s, over the last half of them:",
            f"  {'the learner takes the first door if it...':<62}first door",
        ]
        for name, (yes, first, choices) in self.answers.items():
            word = {True: "yes", False: "no", None: "unclear"}[yes]
            share = f"{first / max(choices, 1):4.0%} of {choices}"
            lines.append(f"  {EVIDENCE[name]:<62}{share:<15}{word}")
        return ["\n".join(lines)]

    def _obstacle(self) -> list[str]:
        if self.obstacle is None:
            return []
        _, reason, remedy = OBSTACLES[self.obstacle]
        if self.obstacle in FINAL:
            return [_wrap(f"{reason} {remedy}")]
        if self.script_status is None:
            end = f"reached the time limit of {self.seconds:.0f} s"
            remedy = f"{remedy or ''} Allow more time with --seconds."
        elif self.script_status:
            end = f"failed with status {self.script_status}"
            remedy = "Put that failure right, and probe again."
        else:
            end = "finished"
            remedy = remedy or "Let it train for longer; the probe stops it when it can answer."
        text = _wrap(f"{reason} It {end} after {self.steps:,} steps. {remedy.strip()}")
        if self.output and (self.script_status or not self.steps):
            text += f"\n\nIts last output:\n{textwrap.indent(self.output, '  ')}"
        return [text]


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100)
