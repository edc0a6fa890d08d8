"""Small tabular learners with every treatment and fault, which know nothing of trunclab.

As a script: python toy_learners.py ENV_ID [setting=value ...]
"""

import ast
import math
import random
import sys
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np


@dataclass
class Learner:
    mode: str = "bootstrap"  # or terminal, last_value, leak, drop, twice
    flags: str = "right"  # or truncated, count, unmasked, swapped: how it tells the endings apart
    actor: bool = False  # an actor-critic with GAE; otherwise Q-learning
    gamma: float = 0.99
    n_step: int = 1
    lam: float = 0.95
    lr: float = 0.1
    actor_lr: float = 0.2
    epsilon: float = 0.1
    temperature: float = 0.0  # above 0, a soft policy whose entropy joins the values
    target_every: int = 1
    noise: float = 0.0  # of the first values
    phantom: bool = False  # learns from next-step autoreset's step
    clock: bool = False
    steps: int = 40_000
    seed: int = 0

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.q = defaultdict(lambda: [self.random.gauss(0, self.noise) for _ in range(2)])
        self.v = defaultdict(lambda: self.random.gauss(0, self.noise))
        self.target = {}

    def chance(self, state):
        """Of action 1."""
        low, high = self.q[state]
        if self.actor or self.temperature:
            return (1 + math.tanh((high - low) / (self.temperature or 1) / 2)) / 2
        return 0.5 if low == high else abs((high > low) - self.epsilon / 2)

    def value(self, state):
        if self.actor:
            return self.v[state]
        q = self.q[state] if self.target_every == 1 else self.target.get(state, (0, 0))
        heat = self.temperature
        return heat * np.logaddexp(q[0] / heat, q[1] / heat) if heat else max(q)

    def see(self, observation, t):
        state = int(observation.argmax() if np.ndim(observation) else observation)
        return (state, t) if self.clock else state

    def play(self, env):
        observation, t = env.reset(seed=self.seed)[0], 0
        box = isinstance(env.action_space, gym.spaces.Box)
        while True:
            state = self.see(observation, t)
            action = int(self.random.random() < self.chance(state))
            observation, reward, terminated, truncated, _ = env.step(
                np.float32([action - 0.5]) if box else action
            )
            t += 1
            final, done = self.see(observation, t), terminated or truncated
            timeout = {
                "right": truncated and not terminated,
                "truncated": truncated,
                "count": self.flags == "count" and t == env.spec.max_episode_steps,
                "unmasked": done,
                "swapped": terminated and not truncated,
            }[self.flags]
            if done:
                observation, t = env.reset()[0], 0
            start = self.see(observation, t)
            if not timeout:
                yield Step(state, action, reward, [] if done else [final], done)
            else:
                futures = {
                    "terminal": [],
                    "last_value": [state],
                    "leak": [start],
                    "twice": [final, start],
                }.get(self.mode, [final])
                cut = self.mode not in ("leak", "twice")
                yield Step(state, action, reward, futures, cut, self.mode == "drop")
            if done and self.phantom:
                yield Step(final, self.random.randrange(2), 0, [start], False)

    def train(self, env, enough=lambda: False):
        window = deque()
        for count, step in enumerate(self.play(env), 1):
            window.append(step)
            if self.actor and len(window) == 64:
                self.learn_from_rollout(window)
            elif not self.actor and len(window) == self.n_step:
                self.learn_from_window(window)
            if self.target_every > 1 and count % self.target_every == 0:
                self.target = {state: tuple(q) for state, q in self.q.items()}
            if count == self.steps or (count % 500 == 0 and enough()):
                return

    def learn_from_window(self, window):
        first, target, discount = window[0], 0, 1
        for step in window:
            if step.dropped:
                target += discount * self.value(step.state)
                break
            target += discount * step.reward
            discount *= self.gamma
            ends = step.cut or step is window[-1]
            target += discount * sum(map(self.value, step.futures if ends else step.futures[:-1]))
            if ends:
                break
        if not first.dropped:
            q = self.q[first.state]
            q[first.action] += self.lr * (target - q[first.action])
        window.popleft()

    def learn_from_rollout(self, rollout):
        advantage, updates = 0, []
        for step in reversed(rollout):
            error = step.reward + self.gamma * sum(map(self.value, step.futures))
            error -= self.value(step.state)
            advantage = error + self.gamma * self.lam * advantage * (not step.cut)
            advantage *= not step.dropped
            updates.append((step, advantage, self.chance(step.state)))
        for step, advantage, chance in updates:
            self.v[step.state] += self.lr * advantage / (1 + 10 * self.lr)
            self.q[step.state][1] += self.actor_lr * advantage * (step.action - chance)
        rollout.clear()


class Step(NamedTuple):
    state: object
    action: int
    reward: float
    futures: list  # the states whose values the target adds
    cut: bool  # the trace stops here
    dropped: bool = False


if __name__ == "__main__":
    settings = dict(word.split("=") for word in sys.argv[2:])
    Learner(**{k: ast.literal_eval(v) for k, v in settings.items()}).train(gym.make(sys.argv[1]))
