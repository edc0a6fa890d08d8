"""One Stable-Baselines3 run of the work that trunclab's overrides describe.

It has the same network, batch, optimiser, loss, schedules, steps, updates and final evaluation.
It is always plain DQN with uniform replay, which is all that Stable-Baselines3 offers.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import polyak_update
from torch import nn

from trunclab.config.presets import make_config
from trunclab.config.schema import Config
from trunclab.envs.make import make_env


class Shaped(gym.Wrapper):
    def reset(self, **kwargs: Any) -> Any:
        self.t = 0
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = super().step(action)
        self.t += 1
        return observation, -100.0 if terminated else self.t**-2, terminated, truncated, info


class MinAtarTrunk(BaseFeaturesExtractor):
    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 16 * 8 * 8)
        self.convolution = nn.Conv2d(space.shape[2], 16, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.convolution(x.permute(0, 3, 1, 2)).relu().flatten(1)


class RoundDQN(DQN):
    """Counts exploration in rounds and the target's period in updates, as trunclab does."""

    config: Config

    def _on_step(self) -> None:
        train = self.config.train
        by_episode = train.collect == "episode"
        round_ = self._episode_num if by_episode else self.num_timesteps / int(train.collect)
        start, end = train.epsilon.start, train.epsilon.end
        self.exploration_rate = start + (end - start) * min(round_ / train.epsilon.rounds, 1)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        every = self.config.train.target_every
        while gradient_steps:
            steps = min(gradient_steps, every - self._n_updates % every)
            super().train(steps, batch_size)
            gradient_steps -= steps
            if self._n_updates % every == 0:
                polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)


def run(config: Config, out: Path) -> dict[str, float]:
    train, by_episode = config.train, config.train.collect == "episode"
    if train.loss == "mse":  # its loss is not a setting
        nn.functional.smooth_l1_loss = nn.functional.mse_loss
    env: gym.Env = Monitor(make_env(config.env))
    policy: dict[str, Any] = {
        "net_arch": list(config.algo.hidden),
        "optimizer_class": {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[train.optimizer],
    }
    if "MinAtar" in config.env.name:
        policy["features_extractor_class"] = MinAtarTrunk
    model = RoundDQN(
        "MlpPolicy",
        Shaped(env) if config.reward.function.endswith("shaped") else env,
        learning_rate=lambda left: train.lr * (1 - train.lr_decay * (1 - left)),
        buffer_size=train.buffer_size,
        learning_starts=train.warmup,
        batch_size=train.batch_size,
        tau=train.tau,
        gamma=train.gamma,
        train_freq=(1, "episode") if by_episode else int(train.collect),
        gradient_steps=train.updates,
        n_steps=train.n_step,
        max_grad_norm=train.grad_clip or float("inf"),
        policy_kwargs=policy,
        tensorboard_log=str(out),
        seed=config.seeds[0],
        device="cpu",
    )
    model.config = config
    if by_episode:
        model.learn(10**9, StopTrainingOnMaxEpisodes(train.rounds))
    else:
        model.learn(train.rounds * int(train.collect))
    limit = config.eval.time_limit or config.env.time_limit
    episodes = 5 if config.eval.episodes == "auto" else config.eval.episodes  # our fewest
    evaluate_policy(model, Monitor(make_env(replace(config.env, time_limit=limit))), episodes)
    return {"env_steps": model.num_timesteps, "updates": model._n_updates}


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    (folder / "work.json").write_text(json.dumps(run(make_config(*sys.argv[2:]), folder)))
