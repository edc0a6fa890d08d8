"""skrl's PPO: skrl_ppo.py ENV_ID [SETTING_TO_SWITCH_ON ...]"""

import sys

import gymnasium as gym
from skrl.agents.torch.ppo import PPO
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model

env_id, *switches = sys.argv[1:]
set_seed(0)
env = wrap_env(gym.make(env_id))
spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
network = [{"name": "net", "input": "OBSERVATIONS", "layers": [64, 64], "activations": "tanh"}]
models = {
    "policy": categorical_model(**spaces, network=network, output="ACTIONS"),
    "value": deterministic_model(**spaces, network=network, output="ONE"),
}
# The default rollout, 16 steps, is meant for thousands of environments.
settings = {"rollouts": 1024, "experiment": {"write_interval": 0, "checkpoint_interval": 0}}
settings |= dict.fromkeys(switches, True)
agent = PPO(models=models, memory=RandomMemory(memory_size=1024), cfg=settings, **spaces)
SequentialTrainer(env=env, agents=agent, cfg={"headless": True}).train()
