"""Everything that steps Gymnasium. Importing this registers the tasks with exact answers."""

import gymnasium as gym

for _name, _limit in {"Endless": 5, "LastMoment": 5, "TwoGoals": 3, "QueueOfCars": 15}.items():
    gym.register(
        f"trunclab/{_name}-v0", entry_point=f"trunclab.envs.tasks:{_name}", max_episode_steps=_limit
    )
