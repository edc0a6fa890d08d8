"""Gymnasium's classic-control tasks, compiled. Tests hold them to Gymnasium step for step."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.config.plugins import patched_methods
from trunclab.config.schema import Env
from trunclab.envs.batch import EnvBatch, State
from trunclab.envs.gym_batch import GymBatch
from trunclab.envs.make import opened
from trunclab.envs.pcg import draw, seed_generator
from trunclab.envs.spaces import Spaces
from trunclab.envs.tabular import TabularBatch
from trunclab.envs.trial import at_random, moments

Array = NDArray[Any]
COMPARED_STEPS = 60


def make_batch(settings: Env, spaces: Spaces, seeds: Sequence[int]) -> EnvBatch:
    """An environment for each of `seeds`: compiled if the task is asked for unchanged.

    The caller counts steps, and ends episodes at any limit that trunclab imposes.
    """
    spec = gym.registry.get(settings.id or "")
    usual = Env(settings.name, None, {}, (), settings.time_limit, 1, settings.normalize)
    if spec and settings == usual and not (spec.kwargs or spec.additional_wrappers):
        entry = str(spec.entry_point)
        task = TASKS.get(entry.removeprefix("gymnasium.envs.classic_control."))
        if task or entry.startswith("trunclab.envs.tasks:"):
            kind: Any = partial(ClassicBatch, task=task) if task else TabularBatch
            if _is_unchanged(settings, spaces, kind(settings, spaces, 1)):
                return kind(settings, spaces, len(seeds))
    return GymBatch(settings, spaces, seeds)


def _is_unchanged(settings: Env, spaces: Spaces, compiled: EnvBatch) -> bool:
    """Whether no method of the original was replaced, and no edit or constant shows in play."""
    with opened(settings) as env:
        if patched_methods(type(env.unwrapped)):
            return False
        compiled.playing[:] = True
        compiled.reset(0, 0)
        played = moments(env, spaces, 0, at_random(spaces, 0))
        found = [np.subtract(next(played).row, compiled.observation[0])]
        for row, action, reward, terminated, _ in islice(played, COMPARED_STEPS):
            compiled.actions[0] = action
            compiled.step()
            step = compiled.steps[0]
            found.append(np.subtract(row, compiled.next_observation[0]))
            found.append(np.array([reward - step["reward"], terminated != step["terminated"]]))
        return bool(np.abs(np.concatenate(found)).max() < 1e-5)


class Classic(NamedTuple):
    step: Callable[[Array, Array, Array, Array, Array], None]
    low: tuple[float, ...]  # start states are uniform between these
    high: tuple[float, ...]
    observe_start: Callable[[Array], Any] = lambda state: state


class ClassicBatch(EnvBatch):
    def __init__(self, settings: Env, spaces: Spaces, indices: int, task: Classic) -> None:
        super().__init__(settings, spaces, indices)
        self._task, self._bounds = task, np.array([task.low, task.high])
        self._states = np.zeros((indices, len(task.low)))

    def reset(self, index: int, seed: int) -> None:
        state = self._states[index]
        _draw_start(state, self._bounds, seed)
        self.observation[index] = self._task.observe_start(state)

    def step(self) -> None:
        self._task.step(self._states, self.actions, self.steps, self.playing, self.next_observation)

    def state(self, index: int) -> State:
        return {"state": self._states[index]}

    def restore(self, index: int, state: State) -> bool:
        self._states[index] = state["state"]
        return True


@njit(cache=True)
def _draw_start(state: Array, bounds: Array, seed: int) -> None:
    generator = np.empty(4, np.uint64)
    seed_generator(generator, seed)
    for i in range(len(state)):
        state[i] = bounds[0, i] + (bounds[1, i] - bounds[0, i]) * draw(generator)


@njit(cache=True)
def _cartpole(
    states: Array, actions: Array, steps: Array, playing: Array, observations: Array
) -> None:
    pole_mass, total_mass, half_length, dt = 0.1, 1.1, 0.5, 0.02
    moment = pole_mass * half_length
    for index in range(len(states)):
        if not playing[index]:
            continue
        state, step = states[index], steps[index]
        x, speed, angle, spin = state
        cos, sin = math.cos(angle), math.sin(angle)
        push = (
            (10.0 if int(actions[index, 0]) == 1 else -10.0) + moment * spin**2 * sin
        ) / total_mass
        inertia = half_length * (4.0 / 3.0 - pole_mass * cos**2 / total_mass)
        spin_rate = (9.8 * sin - cos * push) / inertia
        state[0] = x + dt * speed
        state[1] = speed + dt * (push - moment * spin_rate * cos / total_mass)
        state[2] = angle + dt * spin
        state[3] = spin + dt * spin_rate
        for i in range(4):
            observations[index, i] = state[i]
        step.reward, step.truncated = 1.0, False
        step.terminated = abs(state[0]) > 2.4 or abs(state[2]) > 12 * 2 * math.pi / 360


@njit(cache=True)
def _mountain_car(
    states: Array, actions: Array, steps: Array, playing: Array, observations: Array
) -> None:
    for index in range(len(states)):
        if not playing[index]:
            continue
        step = steps[index]
        x, speed = states[index]
        speed += (int(actions[index, 0]) - 1) * 0.001 + math.cos(3 * x) * -0.0025
        speed = min(max(speed, -0.07), 0.07)
        x = min(max(x + speed, -1.2), 0.6)
        if x == -1.2 and speed < 0:
            speed = 0.0
        states[index, 0] = observations[index, 0] = x
        states[index, 1] = observations[index, 1] = speed
        step.reward, step.terminated, step.truncated = -1.0, x >= 0.5 and speed >= 0, False


@njit(cache=True)
def _acrobot_rates(state: Array, torque: float) -> Array:
    """Sutton and Barto's equations, for links of unit mass, length and inertia."""
    upper, lower, upper_spin, lower_spin = state
    cos, sin = math.cos(lower), math.sin(lower)
    d1 = 0.25 + (1.25 + cos) + 1.0 + 1.0
    d2 = (0.25 + 0.5 * cos) + 1.0
    phi2 = 0.5 * 9.8 * math.cos(upper + lower - math.pi / 2)
    phi1 = (
        -0.5 * lower_spin**2 * sin
        - lower_spin * upper_spin * sin
        + 1.5 * 9.8 * math.cos(upper - math.pi / 2)
        + phi2
    )
    lower_rate = (torque + d2 / d1 * phi1 - 0.5 * upper_spin**2 * sin - phi2) / (1.25 - d2**2 / d1)
    return np.array((upper_spin, lower_spin, -(d2 * lower_rate + phi1) / d1, lower_rate))


@njit(cache=True)
def _acrobot(
    states: Array, actions: Array, steps: Array, playing: Array, observations: Array
) -> None:
    dt = 0.2
    for index in range(len(states)):
        if not playing[index]:
            continue
        state, step = states[index], steps[index]
        torque = int(actions[index, 0]) - 1.0
        k1 = _acrobot_rates(state, torque)
        k2 = _acrobot_rates(state + dt / 2 * k1, torque)
        k3 = _acrobot_rates(state + dt / 2 * k2, torque)
        k4 = _acrobot_rates(state + dt * k3, torque)
        state += dt / 6.0 * (k1 + 2 * k2 + 2 * k3 + k4)
        for link, top_spin in enumerate((4 * math.pi, 9 * math.pi)):
            while abs(state[link]) > math.pi:
                state[link] -= math.copysign(2 * math.pi, state[link])
            state[2 + link] = min(max(state[2 + link], -top_spin), top_spin)
            observations[index, 2 * link] = math.cos(state[link])
            observations[index, 2 * link + 1] = math.sin(state[link])
            observations[index, 4 + link] = state[2 + link]
        step.terminated = -math.cos(state[0]) - math.cos(state[1] + state[0]) > 1.0
        step.reward, step.truncated = 0.0 if step.terminated else -1.0, False


def _acrobot_start(state: Array) -> Any:
    state[:] = rounded = state.astype(np.float32)  # as Gymnasium does, to its start states alone
    cos, sin = np.cos(rounded[:2]), np.sin(rounded[:2])
    return cos[0], sin[0], cos[1], sin[1], *rounded[2:]


@njit(cache=True)
def _pendulum(
    states: Array, actions: Array, steps: Array, playing: Array, observations: Array
) -> None:
    dt, single = 0.05, np.float32  # Gymnasium's terms in the torque alone are in single precision
    for index in range(len(states)):
        if not playing[index]:
            continue
        step = steps[index]
        angle, spin = states[index]
        torque = single(min(max(2.0 * actions[index, 0], -2.0), 2.0))
        from_top = (angle + math.pi) % (2 * math.pi) - math.pi
        step.reward = -(from_top**2 + 0.1 * spin**2 + single(0.001) * (torque * torque))
        step.terminated = step.truncated = False
        spin = min(max(spin + (15.0 * math.sin(angle) + single(3.0) * torque) * dt, -8.0), 8.0)
        states[index, 0] = angle = angle + spin * dt
        states[index, 1] = observations[index, 2] = spin
        observations[index, 0], observations[index, 1] = math.cos(angle), math.sin(angle)


def _pendulum_start(state: Array) -> Any:
    return math.cos(state[0]), math.sin(state[0]), state[1]


# By the class that is registered, since anyone may register another under the same id.
TASKS = {
    "cartpole:CartPoleEnv": Classic(_cartpole, (-0.05,) * 4, (0.05,) * 4),
    "mountain_car:MountainCarEnv": Classic(_mountain_car, (-0.6, 0.0), (-0.4, 0.0)),
    "acrobot:AcrobotEnv": Classic(_acrobot, (-0.1,) * 4, (0.1,) * 4, _acrobot_start),
    "pendulum:PendulumEnv": Classic(_pendulum, (-math.pi, -1.0), (math.pi, 1.0), _pendulum_start),
}
