"""Look at an environment once, before training: can it work, and what are its spaces and limit?"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from trunclab.config.schema import FIRST_SEEDS, Config, Env
from trunclab.envs.isolation import apart, seeded
from trunclab.envs.make import opened
from trunclab.envs.rewards import load_reward
from trunclab.envs.spaces import MAX_ACTIONS, UNBOUNDED, Part, Spaces
from trunclab.envs.state import is_stock
from trunclab.envs.trial import own_limit, set_limit
from trunclab.envs.wrappers import (
    NO_LIMIT,
    Episodes,
    action_mask,
    keeps,
    layers,
    limit_wrappers,
    plain_limit,
)
from trunclab.errors import TrunclabError

MAX_CATEGORIES = 65_536
MASK_KEYS = ("action_mask", "action_masks")
WIDE_BOUND = 10  # on both sides of 0; wider ones are often a stand-in for no bound


@dataclass(frozen=True)
class Task:
    spaces: Spaces
    time_limit: int | None  # the one that binds, in the agent's steps
    is_registered: bool  # that limit is the id's, so it can be enforced from outside the wrappers
    has_limit_wrapper: bool
    threshold: float | None
    modules: frozenset[str]  # those that define or register the environment and its wrappers
    normalizes_observations: bool  # it came with Gymnasium's wrapper, which the learner replaces
    normalizes_rewards: bool


def settled(config: Config, known: dict[str, Task] | None = None) -> tuple[Config, Task]:
    """The settings as they will really run. Raises whatever the task would make go wrong later.

    Describing a task plays it a little, so the cells of one study can share what is `known`.
    """
    known = {} if known is None else known
    for settings in (config.env, config.eval_env):
        if repr(settings) not in known:
            try:
                known[repr(settings)] = describe(settings, config.hang_seconds)
            except TrunclabError as error:
                raise TrunclabError(
                    f"{'with eval.kwargs, ' * (settings is not config.env)}{error}"
                ) from error
    task, evaluated = known[repr(config.env)], known[repr(config.eval_env)]
    if evaluated.spaces != task.spaces:
        raise TrunclabError("eval.kwargs changes the task's observations or actions")
    if config.mode.sees_clock and task.time_limit is None:
        raise TrunclabError(
            f"truncation_mode={config.truncation_mode} needs a known limit, and "
            f"{config.env.name} has none at a fixed step; set env.time_limit. If the task ends its "
            "episodes itself, trunclab-check finds the step"
        )
    if config.mode.sees_clock and config.env.time_limit is None and not task.is_registered:
        _require_one_limit(config)
    if not config.mode.learned_from and task.time_limit == 1:
        raise TrunclabError(
            f"truncation_mode={config.truncation_mode} learns nothing unless env.time_limit > 1"
        )
    load_reward(config.reward)
    train = replace(
        config.train,
        normalize_observations=config.train.normalize_observations or task.normalizes_observations,
        normalize_rewards=config.train.normalize_rewards or task.normalizes_rewards,
    )
    env = config.env
    if task.time_limit:
        is_native = env.time_limit is None and (not task.is_registered or bool(config.eval.kwargs))
        env = replace(env, time_limit=task.time_limit, native_limit=env.native_limit or is_native)
    elif not task.has_limit_wrapper:
        env = replace(env, time_limit="none")
    return replace(config, env=env, train=train), replace(
        task, modules=task.modules | evaluated.modules
    )


def describe(settings: Env, patience: float | None = None) -> Task:
    """`patience` is how many seconds a step may take before the task counts as hung."""
    with opened(settings) as env, seeded(0):
        modules = {kind.__module__ for layer in layers(env) for kind in type(layer).__mro__}
        modules.add(settings.name.partition(":")[0] if ":" in settings.name else "")
        described = describe_spaces(env, settings)
    plain = plain_limit(env.stack)
    spec = gym.registry.get(env.unwrapped.spec.id) if settings.id and env.unwrapped.spec else None
    is_all_stock = all(map(is_stock, layers(env)))

    def find_limits(heartbeat: Callable[[], None]) -> tuple[int | None, int | None]:
        with opened(settings) as played, seeded(0):
            limit = set_limit(played, described)
            if (
                is_all_stock or settings.time_limit == "none"
            ):  # stock tasks leave limits to TimeLimit
                return limit, None
            played.cut_at(NO_LIMIT)
            return limit, own_limit(played, described, limit, heartbeat)

    is_known = env.limit or plain or not limit_wrappers(env)
    limit, own = set_limit(env, described) if is_known else None, None
    if not (is_known and is_all_stock):
        # Apart, so that a crash or a hang is left for training, where it costs only its own seed.
        limit, own = apart(find_limits, patience) or (limit, own)
    return Task(
        spaces=described,
        time_limit=own or limit,
        is_registered=bool(plain) and plain == getattr(spec, "max_episode_steps", None) and not own,
        has_limit_wrapper=bool(limit_wrappers(env.stack)) and not env.limit,
        threshold=_threshold(env, own or limit, own),
        modules=frozenset(modules & sys.modules.keys()),
        normalizes_observations="observations" in env.normalized,
        normalizes_rewards="rewards" in env.normalized,
    )


def _require_one_limit(config: Config) -> None:
    """A constructor may draw its limit, or take it from the seed."""
    limits = set()
    for seed in (0, *config.seeds[:FIRST_SEEDS]):
        with opened(config.env, seed) as env:
            limits.add(tuple(each._max_episode_steps for each in limit_wrappers(env)))
    if len(limits) > 1:
        raise TrunclabError(
            f"truncation_mode={config.truncation_mode} needs one limit, and that of "
            f"{config.env.name} differs from seed to seed; set env.time_limit"
        )


def assumption(spaces: Spaces, settings: Env) -> str | None:
    """What was assumed of a task whose spaces can be meant in two ways."""
    bounds = zip(spaces.action_low, spaces.action_high, strict=True)
    wide = [high for low, high in bounds if WIDE_BOUND < min(-low, high) < UNBOUNDED]
    if not wide or settings.action_bound:
        return None
    return (
        f"the actions of {settings.name} are taken to fill their Box, up to {max(wide):g}; if "
        "those bounds only stand for no bound, give their real size, as in env.action_bound=1"
    )


def describe_spaces(env: gym.Env, settings: Env) -> Spaces:
    space = env.observation_space
    if settings.frame_stack > 1 and not isinstance(space, spaces.Box):
        raise TrunclabError(
            "env.frame_stack needs a Box observation; add "
            "env.wrappers=[gymnasium.wrappers:FlattenObservation]"
        )
    parts = tuple(
        replace(part, is_stacked=len(part.shape) == 4 + (settings.frame_stack > 1))
        for part in _parts(space, (), settings.normalize)
    )
    if not sum(part.size for part in parts):
        raise TrunclabError(f"{settings.name} has an empty observation; give it at least one value")
    described = Spaces(
        parts=parts,
        dtype="uint8" if _is_bytes(space, parts) else "float32",
        frame_stack=settings.frame_stack,
        action_shape=tuple(map(int, env.action_space.shape or ())),
        action_dtype=str(env.action_space.dtype),
        **_actions(env, settings),
    )
    if described.is_continuous:
        return described
    fitting = [part.path for part in parts if part.size == sum(described.action_counts)]
    mask_key = next((key for key in MASK_KEYS if (key,) in fitting), None)
    masked = bool(mask_key) or _offers_masks(env, described)
    return replace(described, masked=masked, mask_key=mask_key)


def _offers_masks(env: gym.Env, described: Spaces) -> bool:
    try:
        mask = action_mask(env, env.reset(seed=0)[1])
    except Exception, SystemExit:  # training says which seeds it fails for
        return env.has_wrapper_attr("action_masks")
    try:
        described.allowed(mask)
    except ValueError as error:
        if env.action_space != env.unwrapped.action_space:
            return False  # it speaks of actions that a wrapper has replaced
        raise TrunclabError(f"{error}, one for each value of {env.action_space}") from error
    return mask is not None


def _is_bytes(space: gym.Space, parts: tuple[Part, ...]) -> bool:
    """Whether it has arrays of bytes, and nothing that a byte cannot hold."""
    leaves = [reduce(getitem, part.path, space) for part in parts]  # type: ignore[arg-type]
    boxes = [leaf for leaf in leaves if isinstance(leaf, spaces.Box)]
    categories = [part for part in parts if part.kind == "category"]
    fit = all(min(part.low) >= 0 and max(part.high) <= 255 for part in categories)
    return fit and bool(boxes) and all(box.dtype in (np.uint8, np.bool_) for box in boxes)


def _parts(space: gym.Space, path: tuple[Any, ...], normalize: bool) -> Iterator[Part]:
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            # np.str_ and enum keys become the plain values that they equal.
            plain = str.__str__(key) if isinstance(key, str) else key
            yield from _parts(child, (*path, plain), normalize)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _parts(child, (*path, index), normalize)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        first = np.ravel(space.start).astype(np.int64)
        if counts.sum() > MAX_CATEGORIES or np.abs(first).max() > 2**23:
            raise TrunclabError(
                f"the observation {space} is past the limit of {MAX_CATEGORIES} categories "
                "numbered within 2^23 of zero; describe the state with a Box"
            )
        yield Part(
            path, shape, tuple(first.tolist()), tuple((first + counts - 1).tolist()), "category"
        )
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path, shape)
    elif isinstance(space, spaces.Box):
        if space.dtype == np.uint8 and (space.high == 255).all():
            yield Part(path, shape, kind="pixel")
        elif normalize:
            yield Part(path, shape, *_bounds(space), "scaled")
        else:
            yield Part(path, shape)
    else:
        is_minigrid = type(space).__name__ == "MissionSpace"
        example = ", such as minigrid.wrappers:ImgObsWrapper or FlatObsWrapper" * is_minigrid
        raise TrunclabError(
            f"a {type(space).__name__} observation has no fixed row of numbers; add a wrapper to "
            f"env.wrappers that turns it into a Box{example}"
        )


def _bounds(box: spaces.Box) -> tuple[tuple[float, ...], tuple[float, ...]]:
    low, high = (tuple(each.astype(float).ravel().tolist()) for each in (box.low, box.high))
    return low, high


def _action_bounds(env: gym.Env, most: float | None) -> list[tuple[float, ...]]:
    box: Any = env.action_space
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.ClipAction) and layer.action_space == box:
            box = layer.env.action_space  # its own bounds are infinite
    low, high = (np.array(each) for each in _bounds(box))
    if box.dtype.kind == "i" and box.dtype.itemsize >= 4:  # Gymnasium's stand-ins for infinity
        low[low == np.iinfo(box.dtype).min] = -np.inf
        high[high == np.iinfo(box.dtype).max] = np.inf
    if most:
        if (low >= most).any() or (high <= -most).any():
            raise TrunclabError(f"env.action_bound={most:g} leaves no room inside {box}")
        low, high = np.maximum(low, -most), np.minimum(high, most)
    return [tuple(each.tolist()) for each in (low, high)]


def _actions(env: gym.Env, settings: Env) -> dict[str, Any]:
    """A Box's bounds, or the count and first value of each element of a discrete action."""
    space, name = env.action_space, settings.name
    if isinstance(space, spaces.Box) and 0 < space.low.size <= MAX_ACTIONS:
        low, high = _action_bounds(env, settings.action_bound)
        return {"action_counts": (), "action_starts": (), "action_low": low, "action_high": high}
    if settings.action_bound:
        raise TrunclabError(f"env.action_bound is for Box actions, and {name} has {space}")
    if isinstance(space, spaces.Discrete):
        counts, starts = [int(space.n)], [int(space.start)]
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
    elif isinstance(space, spaces.MultiBinary):
        counts, starts = [2] * math.prod(space.shape), [0] * math.prod(space.shape)
    else:
        raise TrunclabError(
            f"{name} has {type(space).__name__} actions; add a wrapper to env.wrappers that offers "
            f"Discrete, MultiDiscrete or MultiBinary ones, or a Box of 1 to {MAX_ACTIONS} numbers"
        )
    if len(counts) * max(counts) > MAX_ACTIONS:
        raise TrunclabError(f"{name} has more than the limit of {MAX_ACTIONS} actions")
    return {
        "action_counts": tuple(counts),
        "action_starts": tuple(starts),
        "is_factored": len(counts) > 1,
    }


def _threshold(env: Episodes, limit: int | None, own: int | None) -> float | None:
    """The registered one, if returns still mean what they do in the registered task."""
    *wrappers, core = layers(env)
    registered = gym.registry.get(core.spec.id) if core.spec else None
    if not core.spec or not registered or registered.reward_threshold is None:
        return None
    as_registered = all(keeps(each, "rewards") for each in wrappers)
    if not as_registered or repr(core.spec.kwargs) != repr(registered.kwargs):
        return None
    if type(core).__module__ == "gymnasium.envs.classic_control.cartpole" and limit is not None:
        return 195.0 if limit == 200 else 0.95 * limit  # its return is its length
    usual = min(filter(None, (registered.max_episode_steps, own)), default=None)
    return float(registered.reward_threshold) if limit == usual else None
