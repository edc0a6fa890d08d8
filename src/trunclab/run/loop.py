"""The training loop of every algorithm. All the seeds of a stack go through it together."""

from collections.abc import Callable

from torch import Tensor

from trunclab.parts import Agent, Draws, Lanes, Metrics, Rollout
from trunclab.parts.normalize import Normalizer
from trunclab.run.player import Player
from trunclab.streams import Stream


class Loop:
    """`prepare` pays and logs a rollout, and leaves out the steps of seeds that it fails."""

    def __init__(self, agent: Agent, player: Player, prepare: Callable[[Rollout], Rollout]) -> None:
        self.agent, self.player, self.prepare = agent, player, prepare
        self.normalizer = Normalizer(agent.setup)
        self.exploration = Draws(agent.config.seeds, Stream.EXPLORATION)

    def collect(self, round_: int, lanes: Lanes) -> None:
        agent, train, draws = self.agent, self.agent.config.train, self.exploration
        agent.setup.round = round_
        # Each round has its own stretch of every stream, however long earlier episodes were.
        draws.seek(round_)
        agent.setup.seeds.draws.seek(2 * round_)
        self.normalizer.rescale_observations()
        steps = 0 if train.collect == "episode" else int(train.collect) // train.envs
        for played in self.player.play(
            lambda seen: agent.act(seen, draws), lanes, steps, not steps
        ):
            rollout = self.prepare(played)
            self.normalizer.observe(rollout)
            agent.observe(rollout)

    def learn(self, lanes: Lanes) -> Metrics:
        setup = self.agent.setup
        setup.seeds.draws.seek(2 * setup.round + 1)
        if setup.round == 0:  # it was collected with no statistics at all
            self.normalizer.rescale_observations()
        self.normalizer.rescale_rewards()
        metrics = self.agent.learn(lanes) or {}
        return {
            k: v.detach().cpu().numpy() if isinstance(v, Tensor) else v for k, v in metrics.items()
        }
