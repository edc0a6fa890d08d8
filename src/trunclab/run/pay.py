"""Give steps the reward that the agent learns from."""

import numpy as np

from trunclab.config import Reward
from trunclab.envs.rewards import Step, load_reward
from trunclab.errors import explain
from trunclab.parts import Rollout
from trunclab.spaces import Spaces

NATIVE = Reward("trunclab.envs.rewards:native", {})


class Payer:
    def __init__(self, settings: Reward, spaces: Spaces) -> None:
        self._spaces, self._name = spaces, settings.function
        self._reward = None if settings == NATIVE else load_reward(settings)

    def __call__(self, rollout: Rollout) -> dict[int, str]:
        """Fill in `steps["shaped"]`. Returns what went wrong, by lane."""
        steps = rollout.steps
        if self._reward is None:
            steps["shaped"] = steps["reward"]
            return {}
        try:
            steps["shaped"] = self._reward(self._as_told(rollout))
        except (Exception, SystemExit) as error:
            lanes = np.unique(steps["lane"]).tolist()
            if len(lanes) == 1:
                return {lanes[0]: self._named(f"failed: {explain(error)}")}
            faults: dict[int, str] = {}
            for lane in lanes:  # one by one, to spare the seeds that it works for
                own = rollout.rows(steps["lane"] == lane)
                faults |= self(own)
                steps["shaped"][steps["lane"] == lane] = own.steps["shaped"]
            return faults
        bad = ~np.isfinite(steps["shaped"])
        return {
            int(step["lane"]): self._named(f"returned {step['shaped']} at step {step['t']}")
            for step in (steps[bad][::-1] if bad.any() else ())
        }

    def _named(self, what: str) -> str:
        return f"the reward function {what} (reward.function={self._name})"

    def _as_told(self, rollout: Rollout) -> Step:
        """Copies, so that a function that works in place cannot change what is stored."""
        spaces, actions = self._spaces, rollout.actions
        return Step(
            reward=rollout.steps["reward"].copy(),
            t=rollout.steps["t"].astype(int),
            terminated=rollout.treatment.told_termination.copy(),
            timeout=rollout.treatment.told_timeout.copy(),
            action=spaces.env_action(actions)
            if spaces.is_continuous
            else actions[:, 0].astype(int),
            observation=rollout.observations[:, : spaces.width].copy(),
            next_observation=rollout.next_observations[:, : spaces.width].copy(),
        )
