"""Tianshou's high-level interface: tianshou_agents.py PPO|DQN ENV_ID"""

import sys

from tianshou.highlevel import config, experiment
from tianshou.highlevel.env import EnvFactoryRegistered, VectorEnvType
from tianshou.highlevel.params.algorithm_params import DQNParams

algorithm, env_id = sys.argv[1:]
envs = EnvFactoryRegistered(task=env_id, venv_type=VectorEnvType.DUMMY)
quiet = experiment.ExperimentConfig(persistence_enabled=False, watch=False)
if algorithm == "PPO":
    training = config.OnPolicyTrainingConfig(num_training_envs=4)
    builder = experiment.PPOExperimentBuilder(envs, quiet, training)
else:
    training = config.OffPolicyTrainingConfig(num_training_envs=4)
    builder = experiment.DQNExperimentBuilder(envs, quiet, training)
    builder.with_dqn_params(DQNParams(eps_training=0.2))  # by default it never explores
builder.build().run()
