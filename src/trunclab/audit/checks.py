"""How does an environment end its episodes, and does it tell the truth about it?"""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env
from numpy.typing import NDArray

from trunclab.audit.clock import reward_follows_clock
from trunclab.audit.play import Episode, as_numbers, explore, is_small, play
from trunclab.config import Env
from trunclab.envs.describe import describe
from trunclab.envs.make import opened
from trunclab.errors import explain
from trunclab.spaces import Spaces

LONGEST_EPISODE = 20_000
STEPS_PER_SECOND = 25_000  # the budget, so that a fast environment's audit repeats exactly
ENOUGH_EPISODES = 5


class Finding(NamedTuple):
    level: Literal["fault", "unknown", "note"]
    text: str


@dataclass(frozen=True)
class Audit:
    limit: int | None
    episodes: list[Episode]
    findings: list[Finding]

    @property
    def endings(self) -> dict[str, list[int]]:
        """The lengths of the episodes that ended in each way."""
        names = ("did not end", "terminated", "timed out", "had both flags")
        lengths = defaultdict(list)
        for episode in self.episodes:
            lengths[names[episode.terminated + 2 * episode.truncated]].append(episode.length)
        return dict(lengths)


def audit(settings: Env, seconds: float) -> Audit:
    task = describe(settings)
    spaces, limit = task.spaces, task.time_limit
    with opened(settings) as env, opened(settings) as twin:
        try:
            longest = limit or LONGEST_EPISODE
            episodes = explore(env, spaces, longest, seconds, int(seconds * STEPS_PER_SECOND))
            findings = [
                *_reproducibility(settings, twin, spaces, episodes),
                *_nested_limits(settings, env, spaces, episodes, limit),
                *_disguised_timeouts(spaces, episodes, limit),
                *_missing_limit(episodes, limit),
                *_hidden_clock(spaces, episodes),
            ]
        except Exception as error:
            return Audit(limit, [], [Finding("fault", f"Playing it failed: {explain(error)}")])
    return Audit(limit, episodes, findings + list(_gymnasium_checker(settings)))


def _gymnasium_checker(settings: Env) -> Iterator[Finding]:
    with opened(settings) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            # Breaches that would corrupt results have checks of their own here.
            yield Finding("note", f"Gymnasium's checker objects: {explain(error)}")
    for text in dict.fromkeys(re.sub(r"\x1b\[\d+m|WARN: ", "", str(w.message)) for w in caught):
        if "infinity" not in text:  # CartPole's own speeds are unbounded
            yield Finding("note", f"Gymnasium's checker warns: {text}")


def _reproducibility(
    settings: Env, twin: gym.Env, spaces: Spaces, episodes: list[Episode]
) -> Iterator[Finding]:
    """Two environments with the same seeds and actions must agree, episode after episode."""
    sample = episodes[: max(len(episodes) // 10, 2)]
    for episode in sample:
        if play(twin, spaces, episode.seed, episode.actions) != episode:
            yield Finding(
                "fault",
                f"Seeds do not reproduce: seed {episode.seed} and the same actions gave two "
                "different episodes. Call super().reset(seed=seed), and draw only from "
                "self.np_random.",
            )
            return
    if _instances_interfere(settings, spaces, sample[0]):
        yield Finding(
            "fault",
            "Seeds do not reproduce side by side: one instance changes another's episode, through "
            "a global generator or shared state. Draw only from self.np_random.",
        )
    elif any(play(twin, spaces, each.seed, each.actions) != each for each in reversed(sample)):
        yield Finding(
            "note",
            "An episode depends on those before it, not on its seed alone. Runs still repeat, "
            "but reset() leaves some state behind.",
        )


def _instances_interfere(settings: Env, spaces: Spaces, first: Episode) -> bool:
    with opened(settings) as env, opened(settings) as other:

        def actions() -> Iterator[int]:
            for action in first.actions[:100]:
                play(other, spaces, first.seed + 1, [0])
                yield action

        again = play(env, spaces, first.seed, actions())
    return (again.observations, again.rewards) != (first.observations[:101], first.rewards[:100])


def _nested_limits(
    settings: Env, env: gym.Env, spaces: Spaces, episodes: list[Episode], limit: int | None
) -> Iterator[Finding]:
    advice = "The shorter one wins, so env.time_limit cannot lengthen episodes. Keep one."
    if limit is None:
        return
    # What is still truncated without the outer limit has a limit of its own.
    unlimited = _without_limit(settings, spaces, [each for each in episodes if each.truncated])
    early = Counter(each.length for each in unlimited if each.truncated)
    if len(early) == 1 and early.total() > 1:
        inner = next(iter(early))
        text = f"Nested limits: it truncates by itself at step {inner}, inside a limit of {limit}."
        if inner == settings.time_limit:  # the user has told us of it, as time_aware needs
            yield Finding("note", "It truncates by itself too, so a higher limit has no effect.")
        else:
            yield Finding("fault", f"{text} {advice}")
    elif early:
        yield Finding(
            "note", "It also truncates by itself, at steps that time_aware cannot foresee."
        )


def _without_limit(settings: Env, spaces: Spaces, episodes: list[Episode]) -> list[Episode]:
    """A few of `episodes` again, with the outer limit taken off."""
    with opened(replace(settings, time_limit="none")) as env:
        return [play(env, spaces, each.seed, each.actions) for each in episodes[:10]]


def _disguised_timeouts(
    spaces: Spaces, episodes: list[Episode], limit: int | None
) -> Iterator[Finding]:
    """A deadline shows as terminations that pile up on one step, which no episode gets past."""
    ended = [each for each in episodes if each.terminated or each.truncated]
    if not ended:
        return
    last = max(each.length for each in episodes)
    at_last = [each for each in ended if each.length == last]
    just_before = sum(last - 3 <= each.length < last for each in ended)
    is_wall = all(each.terminated for each in at_last) and len(at_last) > 2 * just_before
    if is_wall and last > 1 and len(at_last) >= ENOUGH_EPISODES:
        flags = "both flags" if all(each.truncated for each in at_last) else "terminated=True"
        text = f"all {len(at_last)} episodes that reached step {last} ended there with {flags}"
        if _end_is_visible(spaces, at_last, episodes):
            yield Finding(
                "note",
                f"A fixed length: {text}. The observations seem to show it coming, so it may be "
                "the task's real end. If it only serves training, report it as truncated.",
            )
        else:
            yield Finding(
                "fault",
                f"A timeout is reported as termination: {text}, and nothing in the observations "
                "marks those states as final. So truncation=on and off are one experiment here. "
                "Return truncated=True and terminated=False there.",
            )
        return
    if is_wall and len(ended) < ENOUGH_EPISODES:
        yield Finding(
            "unknown", f"Only {len(ended)} episodes ended: too few to tell. Raise --seconds."
        )
    elif not any(each.truncated for each in ended):
        yield Finding(
            "unknown",
            f"Random play lasted {last} steps at most and never timed out, so it was too short to "
            "tell how a longer episode ends.",
        )
    yield from _both_flags(ended, limit)


def _both_flags(ended: list[Episode], limit: int | None) -> Iterator[Finding]:
    both = [each.length for each in ended if each.terminated and each.truncated]
    early = [length for length in both if length != limit]
    if len(set(early)) > 1:
        yield Finding(
            "fault",
            f"Both flags: {len(early)} episodes set terminated and truncated together, at "
            "different steps before any limit. Set truncated only when time runs out.",
        )
    elif both:
        text = f"{len(both)} episodes terminated on their last allowed step, with both flags."
        yield Finding("note", f"{text} That is legal, and counts as a termination.")


def _end_is_visible(spaces: Spaces, at_last: list[Episode], episodes: list[Episode]) -> bool:
    """Do the observations mark the end, as a clock or a full board would?"""
    finals = [each.observations[-1] for each in at_last]
    others = list({observation for each in episodes for observation in each.observations[:-1]})
    if not set(finals).isdisjoint(others):
        return False
    if len(others) < 0.2 * sum(each.length for each in episodes):
        return True  # states recur all the time, yet these were only ever met at the end
    if not is_small(spaces):
        return len(set(finals)) == 1
    ends, rest = (_with_counts(as_numbers(each)) for each in (finals, others))
    return bool(((ends.min(0) > rest.max(0)) | (ends.max(0) < rest.min(0))).any())


def _with_counts(rows: NDArray[np.float32]) -> NDArray[np.floating]:
    return np.column_stack([rows, np.count_nonzero(rows, axis=1)])


def _missing_limit(episodes: list[Episode], limit: int | None) -> Iterator[Finding]:
    if limit is not None:
        return
    if any(each.truncated for each in episodes):
        yield Finding(
            "note", "It truncates by itself. For time_aware, set env.time_limit to match."
        )
    elif not any(each.terminated for each in episodes) and episodes[0].length == LONGEST_EPISODE:
        yield Finding(
            "fault",
            f"A missing limit: none is registered, and no episode ended in {LONGEST_EPISODE} "
            "steps. Register max_episode_steps, or set env.time_limit.",
        )
    elif any(each.length == LONGEST_EPISODE for each in episodes):
        yield Finding(
            "note",
            f"No limit is registered, and a poor policy can go on for {LONGEST_EPISODE} steps or "
            "more. Set env.time_limit.",
        )
    elif not any(each.terminated for each in episodes):
        yield Finding(
            "unknown", "No episode ended in the time given: too short to tell. Raise --seconds."
        )
    else:
        yield Finding(
            "note", "No limit is registered, so nothing times out unless you set env.time_limit."
        )


def _hidden_clock(spaces: Spaces, episodes: list[Episode]) -> Iterator[Finding]:
    if reward_follows_clock(spaces, episodes):
        yield Finding(
            "fault",
            "Rewards depend on a hidden clock: the step number predicts them where the "
            "observations do not. Put the time in the observation, or use "
            "truncation_mode=time_aware, which does.",
        )
