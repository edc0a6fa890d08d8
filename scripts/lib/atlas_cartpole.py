"""Why DQN prefers `terminal` on CartPole cut at 50 steps: two controls, and how episodes end."""

from pathlib import Path

import gymnasium as gym
import numpy as np

import trunclab
from trunclab.envs.rewards import Step, batched

EPISODES, LIMIT = 20, 500


class RandomTimeouts(gym.Wrapper):
    """CartPole that times out with the same chance at every step, whatever the state."""

    def __init__(self, chance: float) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.chance = chance

    def step(self, action: int) -> tuple:
        observation, reward, terminated, truncated, info = super().step(action)
        truncated |= self.np_random.random() < self.chance
        return observation, reward, terminated, truncated, info


@batched
def near_the_start(step: Step) -> np.ndarray:
    """CartPole's reward, less the distance from the state of rest in which episodes start."""
    return step.reward - np.linalg.norm(step.next_observation, axis=1) / 2


def endings(run: Path) -> dict[str, float]:
    """The shares of greedy episodes in which the cart leaves the track, and the pole falls."""
    policy = trunclab.load_policy(run)
    envs = gym.make_vec("CartPole-v1", EPISODES, max_episode_steps=LIMIT)
    observations, _ = envs.reset(seed=0)
    playing, off_track, fell = np.ones(EPISODES, bool), 0, 0
    for _ in range(LIMIT):
        observations, _, terminated, _, _ = envs.step(policy.act(observations))
        is_off = np.abs(observations[:, 0]) > envs.unwrapped.x_threshold
        off_track += (playing & terminated & is_off).sum()
        fell += (playing & terminated & ~is_off).sum()
        if not (playing := playing & ~terminated).any():
            break
    return {"off_track": off_track / EPISODES, "fell": fell / EPISODES}
