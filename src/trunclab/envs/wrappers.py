"""What trunclab knows of a task's wrappers, and the two that it adds."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

NO_LIMIT = 2**62
Signal = Literal["observations", "rewards"]
NORMALIZERS: dict[Signal, Any] = {
    "observations": wrappers.NormalizeObservation,
    "rewards": wrappers.NormalizeReward,
}
# An episode's return and length, if they are not the plain sum and count of the agent's steps.
Score = tuple[float, float]
AS_PLAYED: Score = (math.nan, math.nan)
GOES_ON: Score = (math.nan, 0)  # the agent's episode was a part of the task's, such as one life
_WATCHERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
)
# A wrapper that steps as one of these does changes nothing but the other signal, or the actions.
_KEEPERS: dict[Signal, tuple[Any, ...]] = {
    "observations": (gym.ActionWrapper, gym.RewardWrapper, wrappers.NormalizeReward),
    "rewards": (
        gym.ActionWrapper,
        gym.ObservationWrapper,
        wrappers.FrameStackObservation,
        wrappers.TimeAwareObservation,
    ),
}


class Episodes(gym.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper. It scores episodes, and can end them in place of every `TimeLimit`."""

    def __init__(self, stack: gym.Env, timeout_at: int | None, normalized: set[Signal]) -> None:
        super().__init__(stack)
        self.stack, self.timeout_at = stack, timeout_at
        self.normalized = normalized  # the signals whose normalising wrapper was taken out
        self.limit: int | None = None
        self.meter = _metered(stack)
        self.has_reported = False  # whether an `info["episode"]` was ever seen
        self._steps = 0

    def cut_at(self, limit: int | None) -> None:
        """Count that many of the agent's steps. With None the stack's own limits are in force."""
        env: Any = self.stack
        while limit and type(env) in (wrappers.TimeLimit, wrappers.OrderEnforcing):
            env = env.env
        self.env, self.limit = env, limit
        for inner in limit_wrappers(self.stack):
            vars(inner).pop("step", None)
            if limit:
                inner.step = partial(self._step_inner, inner)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        if not self.meter:
            return self.env.reset(**options)
        self.meter.score, self.meter.may_close = GOES_ON, True
        result = self.env.reset(**options)
        self.meter.may_close = False
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._steps = steps = self._steps + 1
        if steps != self.limit and steps != self.timeout_at:
            return self.env.step(action)
        observation, reward, terminated, _, info = self.env.step(action)
        return observation, reward, terminated and steps != self.timeout_at, True, info

    def score(self, last_info: Mapping[str, Any], terminated: bool) -> Score:
        """Of the episode that the last reset ended."""
        report = last_info.get("episode")
        is_wanted = not self.meter or self.meter.stands_in
        if is_wanted and isinstance(report, Mapping) and "r" in report:
            self.has_reported = True
            return np.asarray(report["r"]).item(), np.asarray(report.get("l", math.nan)).item()
        if self.meter:
            return self.meter.score
        return GOES_ON if self.has_reported and terminated else AS_PLAYED

    def _step_inner(self, inner: Any, action: Any) -> Any:
        """Wrappers may act on a timeout, so a limit that keeps pace with ours fires with it."""
        is_due = inner._elapsed_steps + 1 == self._steps == self.limit != 1
        shown, inner._max_episode_steps = inner._max_episode_steps, 0 if is_due else NO_LIMIT
        result = type(inner).step(inner, action)
        inner._max_episode_steps = shown
        return result


class Meter(gym.Wrapper[Any, Any, Any, Any]):
    """Counts what a monitor counts, but also if a limit outside the monitor ends the episode.

    The task's episode is over when the agent's reset gets this far.
    """

    def __init__(self, env: gym.Env, stands_in: bool) -> None:
        super().__init__(env)
        self.stands_in = stands_in  # for a user's own monitor, whose word comes first
        self.total, self.steps = 0.0, 0
        self.score, self.may_close = GOES_ON, False

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        if self.may_close:
            self.score = GOES_ON if math.isnan(self.total) else (self.total, self.steps)
            self.total, self.steps, self.may_close = 0.0, 0, False
        return self.env.reset(**options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.total += float(result[1].item() if type(result[1]) is np.ndarray else result[1])
        self.steps += 1
        return result

    def void(self) -> None:
        """Leave the episode in progress without a score."""
        self.total = math.nan


def _metered(stack: gym.Env) -> Meter | None:
    """A task's own rewards are those beneath the innermost monitor or reward normaliser."""
    inwards: list[Any] = list(layers(stack))[:-1]
    for layer in filter(is_monitor, inwards):
        layer.allow_early_resets = True  # a limit, or the final evaluation, may cut an episode
    for layer in reversed(inwards):
        is_known = is_monitor(layer) or isinstance(layer, wrappers.NormalizeReward)
        if is_known or "episode" in getattr(getattr(layer.step, "__code__", None), "co_consts", ()):
            layer.env = Meter(layer.env, stands_in=not is_known)
            return layer.env
    return None


def is_monitor(layer: gym.Env) -> bool:
    """Gymnasium's or Stable-Baselines3's."""
    names = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(layer).__mro__}
    known = {("gymnasium", "RecordEpisodeStatistics"), ("stable_baselines3", "Monitor")}
    return bool(names & known)


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def limit_wrappers(env: gym.Env) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]


def plain_limit(stack: gym.Env) -> int | None:
    """That of the one `TimeLimit`, if no other wrapper could tell where it stands."""
    inert = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
    others: list[Any] = [layer for layer in layers(stack) if type(layer) not in inert][:-1]
    is_plain = [type(layer) for layer in others] == [wrappers.TimeLimit]
    return others[0]._max_episode_steps if is_plain else None


def only_watches(wrapper: gym.Env) -> bool:
    """Whether it is sure to pass on actions, observations and rewards as they are."""
    return _steps_as(wrapper, (gym.Wrapper, Episodes, Meter, *_WATCHERS))


def keeps(wrapper: gym.Env, signal: Signal) -> bool:
    """Whether it is sure to pass on that signal as it is."""
    return only_watches(wrapper) or _steps_as(wrapper, _KEEPERS[signal])


def without_normalizers(env: Any, signals: set[Signal], normalized: set[Signal]) -> gym.Env:
    """Take out Gymnasium's running normalisation wherever no outer wrapper reads its result.

    The learner does it in its place, so a stored policy takes the task's own observations.
    `normalized` gathers the signals that it must do it for.
    """
    if not isinstance(env, gym.Wrapper):
        return env
    layer: Any = env
    for signal in signals:
        if type(layer) is NORMALIZERS[signal] and layer.update_running_mean:
            normalized.add(signal)
            return without_normalizers(layer.env, signals, normalized)
    is_flattening = type(layer) is wrappers.FlattenObservation
    unread = {signal for signal in signals if keeps(layer, signal) or is_flattening}
    layer.env = without_normalizers(layer.env, unread, normalized)
    return layer


def action_mask(env: gym.Env, info: Any) -> Any:
    """The actions allowed now, from `info["action_mask"]` or `action_masks()`; None if unsaid."""
    if isinstance(info, dict) and "action_mask" in info:
        return info["action_mask"]
    for layer in layers(env):
        if callable(masks := getattr(layer, "action_masks", None)):
            return masks()
    return None


def _steps_as(wrapper: gym.Env, kinds: tuple[Any, ...]) -> bool:
    return any(type(wrapper).step is kind.step for kind in kinds)
