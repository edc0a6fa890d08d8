"""Everything that steps Gymnasium. Importing this registers the tasks with exact answers."""

import gymnasium as gym

_LIMITS = {"Endless": 5, "LastMoment": 5, "TwoGoals": 3, "QueueOfCars": 15, "Maze": 200}
for _name, _limit in _LIMITS.items():
    gym.register(
        f"trunclab/{_name}-v0", entry_point=f"trunclab.envs.tasks:{_name}", max_episode_steps=_limit
    )
