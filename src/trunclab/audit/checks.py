"""How does an environment end its episodes, and does it tell the truth about it?"""

import random
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import check_env
from numpy.typing import NDArray

from trunclab.audit.clock import reward_follows_clock
from trunclab.audit.play import Episode, as_numbers, explore, is_small, replay
from trunclab.config.schema import Env
from trunclab.envs.describe import describe_spaces
from trunclab.envs.make import opened
from trunclab.envs.spaces import Spaces
from trunclab.envs.trial import Action, own_limit, set_limit
from trunclab.envs.wrappers import limit_wrappers
from trunclab.errors import explain

LONGEST_EPISODE = 20_000
STEPS_PER_SECOND = 25_000  # the budget, so that a fast environment's audit repeats exactly
ENOUGH_EPISODES = 5
ENOUGH_REWARDS = 30


class Finding(NamedTuple):
    level: Literal["fault", "unknown", "note"]
    text: str
    setting: str = ""  # what a sweep needs, if its modes are to differ as they should


@dataclass(frozen=True)
class Audit:
    limit: int | None
    spaces: Spaces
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
    """Each check opens copies of its own, one after another: some simulators allow only one."""
    with opened(settings) as env:
        spaces, stacked = describe_spaces(env, settings), len(limit_wrappers(env.stack))
    limit = settings.step_limit
    try:
        with opened(settings) as env:
            limit = set_limit(env, spaces)
        with opened(settings) as env:
            longest = limit or LONGEST_EPISODE
            episodes = explore(env, spaces, longest, seconds, int(seconds * STEPS_PER_SECOND))
        deadline = list(_disguised_timeouts(spaces, episodes))
        own = list(_own_truncation(settings, spaces, episodes, limit))
        is_limited = limit or (stacked and not settings.time_limit)
        is_limited = is_limited or any(finding.setting for finding in deadline + own)
        findings = [
            *_reproducibility(settings, spaces, episodes),
            *_stacked_limits(0 if settings.wrappers else stacked),
            *own,
            *deadline,
            *(() if is_limited else _missing_limit(episodes)),
            *(() if own or deadline else _no_timeout(episodes)),
            *(() if deadline else _both_flags(episodes, limit)),
            *_hidden_clock(spaces, episodes),
        ]
    except (Exception, SystemExit) as error:
        return Audit(limit, spaces, [], [Finding("fault", f"Playing it failed: {explain(error)}")])
    return Audit(limit, spaces, episodes, findings + list(_gymnasium_checker(settings)))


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


def _reproducibility(settings: Env, spaces: Spaces, episodes: list[Episode]) -> Iterator[Finding]:
    """Two environments with the same seeds and actions must agree, episode after episode."""
    sample = episodes[: max(len(episodes) // 10, 2)]
    with opened(settings) as twin:
        for episode in sample:
            if replay(twin, spaces, episode.seed, episode.actions) != episode:
                yield Finding(
                    "fault",
                    f"Seeds do not reproduce: seed {episode.seed} and the same actions gave two "
                    "different episodes. Call super().reset(seed=seed), and draw only from "
                    "self.np_random.",
                )
                return
        remembers = any(replay(twin, spaces, e.seed, e.actions) != e for e in reversed(sample))
    if side_by_side := list(_side_by_side(settings, spaces, sample[0])):
        yield from side_by_side
    elif remembers:
        yield Finding(
            "note",
            "An episode depends on those before it, not on its seed alone. Runs still repeat, "
            "but reset() leaves some state behind.",
        )


def _side_by_side(settings: Env, spaces: Spaces, first: Episode) -> Iterator[Finding]:
    def actions() -> Iterator[Action]:
        for t, action in enumerate(first.actions[:100]):
            if t in (0, 2, 10):  # resets can be slow
                replay(other, spaces, first.seed, first.actions[:1])
            random.random(), np.random.random()
            yield action

    try:
        with opened(settings) as env, opened(settings) as other:
            again = replay(env, spaces, first.seed, actions())
    except (Exception, SystemExit) as error:
        yield Finding(
            "note",
            f"Two copies did not work side by side ({explain(error)}). Train with seeds_per_job=1, "
            "one worker and eval.every=null.",
        )
        return
    if (again.observations, again.rewards) != (first.observations[:101], first.rewards[:100]):
        yield Finding(
            "fault",
            "Seeds do not reproduce side by side: one instance changes another's episode, through "
            "a global generator or shared state. Draw only from self.np_random.",
        )


def _stacked_limits(count: int) -> Iterator[Finding]:
    if count > 1:
        yield Finding(
            "fault",
            f"Nested limits: it has {count} TimeLimit wrappers, and the shortest wins unless "
            "env.time_limit replaces them all. Keep one.",
        )


def _own_truncation(
    settings: Env, spaces: Spaces, episodes: list[Episode], limit: int | None
) -> Iterator[Finding]:
    """What is still truncated without the outer limit has a limit of its own."""
    truncated = [each for each in episodes if each.truncated]
    step, how = None, ""
    with opened(replace(settings, time_limit="none", timeout_at=None)) as env:
        unmasked = replace(spaces, masked=False)  # a final state may allow nothing
        again = (replay(env, unmasked, each.seed, each.actions) for each in truncated[:10])
        cuts = [each.length for each in again if each.truncated and not each.terminated]
        if len(cuts) > 1 and min(cuts) == max(each.length for each in episodes):
            step = cuts[0]
        elif not truncated and not limit and any(each.terminated for each in episodes):
            how = " (seen by stepping on past termination, as random play never got so far)"
            with suppress(Exception), warnings.catch_warnings(action="ignore"):  # it may object
                step = own_limit(env, spaces, None, past_termination=True)
            if step and step <= max(each.length for each in episodes):
                step = None
    if step and limit and step != settings.time_limit:
        yield Finding(
            "fault",
            f"Nested limits: it truncates by itself at step {step}, inside a limit of {limit}. "
            "The shorter one wins, so env.time_limit cannot lengthen episodes. Keep one.",
            f"env.time_limit={step}",
        )
    elif step:
        yield Finding(
            "note",
            f"It truncates by itself at step {step}{how}, so a higher limit has no effect.",
            f"env.time_limit={step}",
        )
    elif len(cuts) == 1:
        yield Finding(
            "unknown",
            f"It truncated one episode by itself, at step {cuts[0]}: too few to tell whether that "
            "is a limit. Raise --seconds.",
        )
    elif cuts:
        yield Finding(
            "note", "It also truncates by itself, at steps that time_aware cannot foresee."
        )


def _disguised_timeouts(spaces: Spaces, episodes: list[Episode]) -> Iterator[Finding]:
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
        repair = f"env.timeout_at={last}"
        if _end_is_visible(spaces, at_last, episodes):
            yield Finding(
                "note",
                f"A fixed length: {text}. The observations seem to show it coming, so it may be "
                f"the task's real end. If it only serves training, {repair} makes it a timeout.",
                repair,
            )
        else:
            yield Finding(
                "fault",
                f"A timeout is reported as termination: {text}, and nothing in the observations "
                "marks those states as final. So truncation=on and off are one experiment here. "
                f"Return truncated=True and terminated=False there, or set {repair}.",
                repair,
            )
    elif is_wall and len(ended) < ENOUGH_EPISODES:
        yield Finding(
            "unknown", f"Only {len(ended)} episodes ended: too few to tell. Raise --seconds."
        )


def _no_timeout(episodes: list[Episode]) -> Iterator[Finding]:
    longest, is_cut = max(each.length for each in episodes), any(e.truncated for e in episodes)
    if any(each.terminated for each in episodes) and not is_cut and longest < LONGEST_EPISODE:
        yield Finding(
            "unknown",
            f"Random play lasted {longest} steps at most and never "
            "timed out, so it was too short to tell how a longer episode ends.",
        )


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
        text = (
            f"{len(both)} of the episodes terminated on their last allowed step, with both flags."
        )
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


def _missing_limit(episodes: list[Episode]) -> Iterator[Finding]:
    lengths = [each.length for each in episodes]
    has_ending = any(each.terminated or each.truncated for each in episodes)
    if not has_ending and lengths[0] == LONGEST_EPISODE:
        yield Finding(
            "fault",
            f"A missing limit: none is registered, and no episode ended in {LONGEST_EPISODE} "
            "steps. Register max_episode_steps, or set env.time_limit.",
            "env.time_limit=500",
        )
    elif LONGEST_EPISODE in lengths:
        yield Finding(
            "note",
            f"No limit is registered, and a poor policy can go on for {LONGEST_EPISODE} steps or "
            "more. Set env.time_limit.",
            "env.time_limit=500",
        )
    elif not has_ending:
        yield Finding(
            "unknown",
            "No episode ended in the time given: too short to tell. Raise --seconds.",
            f"env.time_limit={min(lengths[0], 500)}",
        )
    elif max(lengths) > 1:
        cut = min(int(np.quantile(lengths, 0.9)), max(lengths) - 1)
        yield Finding(
            "note",
            f"No limit is registered. A limit of {cut} steps would have cut short "
            f"{sum(length > cut for length in lengths)} of these episodes.",
            f"env.time_limit={cut}",
        )


def _hidden_clock(spaces: Spaces, episodes: list[Episode]) -> Iterator[Finding]:
    rewards = Counter(reward for each in episodes for reward in each.rewards)
    usual, times = rewards.most_common(1)[0]
    others, endings = rewards.total() - times, sum(each.terminated for each in episodes)
    if reward_follows_clock(spaces, episodes):
        yield Finding(
            "fault",
            "Rewards depend on a hidden clock: the step number predicts them where the "
            "observations do not. Put the time in the observation, or use "
            "truncation_mode=time_aware, which does.",
        )
    # Steps and endings that all pay alike, and not nothing, are a task's whole reward.
    elif others < ENOUGH_REWARDS and (others or not usual or endings < ENOUGH_EPISODES):
        yield Finding(
            "unknown",
            f"Random play met {others} rewards other than {usual:g}: too few to tell whether "
            "rewards depend on a hidden clock. Raise --seconds, or read the task's reward.",
        )
