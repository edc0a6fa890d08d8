"""What trunclab knows of a task's wrappers, and the one that it puts around them all."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import gymnasium as gym
from gymnasium import wrappers

from trunclab.errors import TrunclabError

NO_LIMIT = 2**62
Signal = Literal["observations", "rewards"]
NORMALIZERS: dict[Signal, Any] = {
    "observations": wrappers.NormalizeObservation,
    "rewards": wrappers.NormalizeReward,
}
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


class Episodes(wrappers.TimeLimit[Any, Any]):
    """The only limit in force. It is outermost, so it counts the agent's steps and splits none."""

    def __init__(
        self, env: gym.Env, limit: int | None, timeout_at: int | None, normalized: set[Signal]
    ) -> None:
        self.inner_limits = limit_wrappers(env)
        while type(env) in (wrappers.TimeLimit, wrappers.OrderEnforcing):
            env = env.env  # type: ignore[attr-defined]
        for inner in limit_wrappers(env):
            inner.step = partial(self._step_inner, inner)
        super().__init__(env, limit or NO_LIMIT)
        self.limit, self.timeout_at = limit, timeout_at
        self.normalized = normalized  # the signals whose normalising wrapper was taken out
        self._steps = 0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._steps = steps = self._steps + 1
        if steps != self.limit and steps != self.timeout_at:
            return self.env.step(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and steps == self.timeout_at:
            terminated, truncated = False, True
        return observation, reward, terminated, truncated or steps == self.limit, info

    def _step_inner(self, inner: Any, action: Any) -> Any:
        """Wrappers may act on a timeout, so a limit that keeps pace with ours fires with it."""
        is_due = inner._elapsed_steps + 1 == self._steps == self.limit != 1
        shown, inner._max_episode_steps = inner._max_episode_steps, 0 if is_due else NO_LIMIT
        result = type(inner).step(inner, action)
        inner._max_episode_steps = shown
        return result


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def limit_wrappers(env: gym.Env) -> list[Any]:
    return [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]


def only_watches(wrapper: gym.Env) -> bool:
    """Whether it is sure to pass on actions, observations and rewards as they are."""
    return _steps_as(wrapper, (gym.Wrapper, Episodes, *_WATCHERS))


def keeps(wrapper: gym.Env, signal: Signal) -> bool:
    """Whether it is sure to pass on that signal as it is."""
    return only_watches(wrapper) or _steps_as(wrapper, _KEEPERS[signal])


def without_normalizers(env: gym.Env, normalized: set[Signal], done: gym.Env | None) -> gym.Env:
    """Take out Gymnasium's running normalisation, whose statistics no other copy could share.

    The learner does it in its place. `normalized` gathers the signals that it must do it for.
    `done` is the layer from which inwards this has been seen to.
    """
    if env is done or not isinstance(env, gym.Wrapper):
        return env
    env.env = without_normalizers(env.env, normalized, done)
    for signal, kind in NORMALIZERS.items():
        if _steps_as(env, (kind,)) and isinstance(env, kind) and env.update_running_mean:
            normalized.add(signal)
            return env.env
        is_flattening = type(env) is wrappers.FlattenObservation
        if signal in normalized and not keeps(env, signal) and not is_flattening:
            raise TrunclabError(
                f"{type(env).__name__} may change what {kind.__name__} returns, whose statistics "
                f"could then reach neither evaluation nor the policy. Remove {kind.__name__} and "
                f"any clipping of its results, and set train.normalize_{signal}=true"
            )
    return env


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
