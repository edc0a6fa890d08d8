"""The training loop. All the seeds of a stack go through it together."""

from trunclab.study.control import Control
from trunclab.training.stack import Stack


def train_stack(stack: Stack, control: Control) -> None:
    train = stack.config.train
    player, replay, learner, log = stack.player, stack.replay, stack.learner, stack.log

    for round_ in range(stack.first_round, train.rounds):
        progress = round_ / train.rounds
        epsilon = linear(train.epsilon.start, train.epsilon.end, round_, train.epsilon.rounds)
        active = stack.begin_round(round_)

        # Collect and store.
        for rollout in player.play_round(active, round_, epsilon, train.collect):
            rollout = stack.pay(rollout)
            replay.add(*rollout)
            log.add_steps(rollout.steps)

        # Update. Seeds pass the warm-up in different rounds.
        learning = active & stack.healthy & replay.is_warm()
        learner.begin_round(learning, lr=train.lr * (1 - train.lr_decay * progress))
        for _ in range(train.updates if learning.any() else 0):
            replay.sample(learning, progress)
            learner.update()
            replay.reprioritize(learning, learner.td_errors)
            control.abandon_if_overdue()

        # Log, evaluate and save, each when it is due.
        stack.end_round(active, learning, round_ + 1, epsilon)
        if control.stopping or not stack.healthy.any():
            return


def linear(start: float, end: float, step: int, steps: int) -> float:
    """From `start` at step 0 to `end` at `steps`, and constant from there."""
    return end if step >= steps else start + (end - start) * step / steps
