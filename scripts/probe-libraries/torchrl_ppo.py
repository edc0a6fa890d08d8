"""TorchRL's GymEnv, collector, GAE and PPO loss, with their defaults: torchrl_ppo.py ENV_ID"""

import sys

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import GymEnv
from torchrl.modules import MLP, OneHotCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

torch.manual_seed(0)
env = GymEnv(sys.argv[1])
env.set_seed(0)
inputs = env.observation_spec["observation"].shape[0]
actor = ProbabilisticActor(
    TensorDictModule(MLP(inputs, 2, num_cells=[64, 64]), ["observation"], ["logits"]),
    in_keys=["logits"],
    distribution_class=OneHotCategorical,
    return_log_prob=True,
)
critic = ValueOperator(MLP(inputs, 1, num_cells=[64, 64]), ["observation"])
advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
loss = ClipPPOLoss(actor, critic)
optimizer = torch.optim.Adam(loss.parameters())
for rollout in Collector(env, actor, frames_per_batch=1000, total_frames=100_000):
    with torch.no_grad():
        advantage(rollout)
    for _ in range(10):
        for rows in torch.randperm(len(rollout)).chunk(4):
            terms = loss(rollout[rows])
            optimizer.zero_grad()
            (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
            optimizer.step()
