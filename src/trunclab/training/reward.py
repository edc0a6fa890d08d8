"""Give steps the reward that the agent learns from."""

import math
from typing import Any

import numpy as np

from trunclab.config.schema import Reward
from trunclab.data.rollout import Rollout
from trunclab.envs.rewards import Step, load_reward
from trunclab.envs.spaces import Spaces
from trunclab.errors import explain

NATIVE = Reward("trunclab.envs.rewards:native", {})


class RewardFunction:
    def __init__(self, settings: Reward, spaces: Spaces) -> None:
        self._spaces, self._name = spaces, settings.function
        self._reward = None if settings == NATIVE else load_reward(settings)

    def __call__(self, rollout: Rollout) -> dict[int, str]:
        """Fill in `steps["shaped"]`. Returns what went wrong, by seed index."""
        steps = rollout.steps
        if self._reward is None:
            steps["shaped"] = steps["reward"]
            return {}
        try:
            steps["shaped"] = self._reward(self._as_told(rollout))
        except (Exception, SystemExit) as error:
            seeds = np.unique(steps["seed"]).tolist()
            if len(seeds) == 1:
                return {seeds[0]: self._named(f"failed: {explain(error)}")}
            faults: dict[int, str] = {}
            for index in seeds:  # one by one, to spare the seeds that it works for
                own = rollout.rows(steps["seed"] == index)
                faults |= self(own)
                steps["shaped"][steps["seed"] == index] = own.steps["shaped"]
            return faults
        bad = ~np.isfinite(steps["shaped"])
        return {
            int(step["seed"]): self._named(f"returned {step['shaped']} at step {step['t']}")
            for step in (steps[bad][::-1] if bad.any() else ())
        }

    def _named(self, what: str) -> str:
        return f"the reward function {what} (reward.function={self._name})"

    def _indices(self, actions: Any) -> Any:
        """Each choice's place among all combinations of its elements, whoever made it."""
        if not self._spaces.is_factored:
            return actions[:, 0].astype(int)
        counts = self._spaces.action_counts
        strides = [math.prod(counts[i + 1 :]) for i in range(len(counts))]
        return actions.astype(int) @ np.array(strides, int if math.prod(counts) < 2**63 else object)

    def _as_told(self, rollout: Rollout) -> Step:
        """Copies, so that a function that works in place cannot change what is stored."""
        spaces, actions = self._spaces, rollout.actions
        return Step(
            reward=rollout.steps["reward"].copy(),
            t=rollout.steps["t"].astype(int),
            terminated=rollout.treatment.told_termination.copy(),
            timeout=rollout.treatment.told_timeout.copy(),
            action=spaces.env_action(actions) if spaces.is_continuous else self._indices(actions),
            observation=rollout.observations[:, : spaces.width].copy(),
            next_observation=rollout.next_observations[:, : spaces.width].copy(),
        )
