"""The replay buffer, with n-step windows, frame stacks and priorities.

Observations are stored once, in a ring of frames on the learner's device. An episode of k steps
takes k + 1 frames, so a transition's successor is always the frame after its own, and
two transitions belong to one episode exactly when their frames are neighbours.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.compiled import njit
from trunclab.config.schema import Config
from trunclab.data import priorities
from trunclab.data.observations import picked
from trunclab.data.rollout import Rollout
from trunclab.errors import TrunclabError
from trunclab.jit.traced import Inputs
from trunclab.nn.setup import Part, Setup, State
from trunclab.streams import Stream, stream_keys, uniform
from trunclab.truncation import LAST, RESET, is_timeout, treat

Array = NDArray[Any]

TRANSITION = np.dtype(
    [
        ("frame", "i8"),  # counts up forever; the ring holds it at frame % size
        ("reward", "f4"),
        ("t", "i4"),
        ("action", "u2"),  # if it is discrete
        ("ending", "u1"),  # the environment's own flags: terminated + 2 * truncated
    ],
    align=True,
)
# Running totals of one seed. The transitions from `oldest` up to `added` are in the buffer.
COUNTS = np.dtype(
    [(name, "i8") for name in ("added", "oldest", "frames", "timeouts", "draws", "timeouts_drawn")]
)
_ENDINGS = ([False, True, False, True], [False, False, True, True])
_NO_ROWS = np.empty(0, np.int64)
LARGE_FRAME_BYTES = 4096


class Batch(NamedTuple):
    """Sampled transitions, [batch, ...], whose n-step target is `reward + discount * V(next)`.

        reward   = r[t] + gamma r[t+1] + ... + gamma^(k-1) r[t+k-1]
        discount = gamma^k, or 0 where the truncation rule does not bootstrap

    k is `train.n_step`, or less where the episode ends sooner. "Next" is step t + k.
    """

    observation: Tensor  # as a network takes it
    mask: Tensor | None  # of the allowed actions, if the task has one
    action: Tensor  # an index, or numbers in [-1, 1]
    reward: Tensor
    discount: Tensor
    next_observation: Tensor  # what the rule bootstraps from
    next_mask: Tensor | None
    weight: Tensor  # of each loss in the gradient: its importance weight / batch size


class ReplayBuffer(Part):
    """The trainer fills it with the steps that the agent takes."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, spaces = setup.config, setup.spaces
        if config.train.envs > 1 or spaces.is_factored:
            raise TrunclabError(
                f"train.envs={config.train.envs}: {config.algo.name} learns from replay, which "
                "follows one environment a seed, and whole actions"
            )
        self.is_warm = torch.tensor(False)  # whether it has reached `train.warmup`
        self._frame_stack, self._box = spaces.frame_stack, spaces.actions * spaces.is_continuous
        # A stored frame is the end of a row: the newest picture of a stack, then any mask.
        self._width = spaces.row_width - spaces.width + spaces.width // spaces.frame_stack
        self._frame_bytes = self._width * np.dtype(spaces.dtype).itemsize
        self._capacity, self._ring = _capacity(config, self._frame_bytes, spaces.frame_stack)

    def batches(self, count: int) -> Iterator[Batch]:
        """That many sampled batches, or none before the buffer is warm."""
        setup, stack, rule = self.setup, self.setup.stack, self._rule
        train, beta, before = setup.config.train, setup.config.replay.beta, stack.active.copy()
        beta += (1 - beta) * setup.progress
        try:
            for _ in range(count if stack.activate(before & self._warm) else 0):
                _sample(
                    stack.active, self._keys, self._transitions, self._stored_box_actions,
                    self._counts, self._trees, beta, train.n_step, train.gamma, rule.bootstraps,
                    rule.successor, rule.runs_on, self._is_timeout, self._ring, self._slots,
                    self._actions, self._box_actions, self._numbers, self._frame_rows,
                )  # fmt: skip
                yield self._inputs.get()
        finally:
            stack.active[:] = before

    def update_priorities(self, results: dict[str, Tensor]) -> None:
        """Of the last batch, from the `td_error` among an update's results."""
        if not self.setup.config.replay.prioritized:
            return
        if "td_error" not in results or results["td_error"].shape != self._slots.shape[1:]:
            raise TrunclabError(
                "replay=prioritized needs an error for each sample: let algo.objective return "
                '{"loss": ..., "td_error": target - prediction}'
            )
        stack = self.setup.stack
        priorities.reprioritize(
            self._trees, self._highest_priority, stack.active, self._slots,
            stack.to_numpy(results["td_error"]), self.setup.config.replay.alpha,
        )  # fmt: skip

    @property
    def added(self) -> int:
        """How many transitions it has ever been given."""
        return self.setup.stack.common(self._counts["added"], "the size of its replay buffer")

    def __len__(self) -> int:
        held = self._counts["added"] - self._counts["oldest"]
        return self.setup.stack.common(held, "the size of its replay buffer")

    def bytes_per_seed(self) -> int:
        each = TRANSITION.itemsize + 4 * self._box + 32 * self.setup.config.replay.prioritized
        return self._ring * self._frame_bytes + self._capacity * each

    def bind(self) -> None:
        setup, config, capacity = self.setup, self.setup.config, self._capacity
        seeds, size = len(setup.stack), config.train.batch_size
        # NumPy's zeros take no memory until they are written.
        self._transitions = np.zeros((seeds, capacity), TRANSITION)
        self._stored_box_actions = np.zeros((seeds, capacity, self._box), np.float32)
        self._frames = self._on_device(
            np.zeros((seeds, self._ring, self._width), setup.spaces.dtype)
        )
        self._all_frames = self._frames.flatten(0, 1)
        self._host_frames = self._all_frames.numpy() if self._frames.is_cpu else None
        self._counts, self._warm = np.zeros(seeds, COUNTS), np.zeros(seeds, bool)
        self._trees = priorities.new_trees(seeds if config.replay.prioritized else 0, capacity)
        self._highest_priority = np.ones(seeds)
        self._keys = stream_keys(config.seeds, Stream.REPLAY)
        self._rule, self._is_timeout = treat(setup.mode, *_ENDINGS), is_timeout(*_ENDINGS)
        self._logged = np.zeros((seeds, 2), np.int64)  # draws, and timeouts among them

        # The sampled batch, which `_read` makes tensors of.
        self._slots, self._actions = np.zeros((2, seeds, size), np.int64)
        self._box_actions = np.zeros((seeds, size, self._box), np.float32)
        self._numbers = np.zeros(
            (5, seeds, size), np.float32
        )  # t, next t, reward, discount, weight
        self._numbers[4] = 1 / size
        self._frame_rows = np.zeros((2, seeds, size, self._frame_stack), np.int64)  # now and next
        self._inputs = Inputs(setup.stack, self._read)

    def add(self, rollout: Rollout) -> None:
        steps, most = rollout.steps, self._ring // 2
        if len(steps) > most:  # then two frames might compete for one row of a ring
            for first in range(0, len(steps), most):
                self.add(rollout.rows(slice(first, first + most)))
            return
        frames, rows = self._host_frames, _NO_ROWS
        if frames is None:  # those for another device are listed first, and sent there together
            rows = np.empty(2 * len(steps), np.int64)
            frames = np.empty((len(rows), self._width), rollout.observations.dtype)
        count = _add(
            steps, rollout.observations, rollout.actions, rollout.successors, self._transitions,
            self._stored_box_actions, self._counts, self._trees, self._highest_priority,
            self._rule.learned_from, self._is_timeout, self._ring, self._frame_stack, frames, rows,
        )  # fmt: skip
        if count:
            self._all_frames[self._on_device(rows[:count])] = self._on_device(frames[:count])
        if 0 in self._warm.tobytes():
            self._note_warmth()

    def take_timeout_shares(self) -> dict[str, Array]:
        """Among the transitions that were drawn since this was last asked, and among all."""
        counts = self._counts
        now = np.column_stack([counts["draws"], counts["timeouts_drawn"]])
        (drawn, timeouts), self._logged[:] = (now - self._logged).T, now
        with np.errstate(invalid="ignore"):
            stored = counts["timeouts"] / (counts["added"] - counts["oldest"])
            return {"sampled_timeouts": timeouts / drawn, "stored_timeouts": stored}

    def batch_counts(self) -> Array:
        return self._counts["draws"] // self._slots.shape[1]

    def state(self, index: int) -> State:
        counts = self._counts[index]
        return {name: array[index] for name, array in self._arrays().items()} | {
            "transitions": self._transitions[index, : counts["added"]],
            "box_actions": self._stored_box_actions[index, : counts["added"]],
            "frames": self._frames[index, : counts["frames"]].cpu().numpy(),
        }

    def restore(self, index: int, state: State) -> None:
        for name, array in self._arrays().items():
            array[index] = state[name]
        self._transitions[index, : len(state["transitions"])] = state["transitions"]
        self._stored_box_actions[index, : len(state["box_actions"])] = state["box_actions"]
        self._frames[index, : len(state["frames"])] = torch.from_numpy(state["frames"])
        self._note_warmth()

    def _note_warmth(self) -> None:
        self._warm[:] = self._counts["added"] >= max(self.setup.config.train.warmup, 1)
        self.setup.stack.of(self.is_warm).stored.copy_(torch.from_numpy(self._warm))

    def _arrays(self) -> State:
        arrays = {"counts": self._counts, "highest": self._highest_priority, "logged": self._logged}
        return arrays | ({"tree": self._trees} if len(self._trees) else {})

    def _read(self) -> Batch:
        features, config = self.setup.features, self.setup.config
        t, next_t, reward, discount, weight = map(self._on_device, self._numbers)
        now, following = map(self._rows, self._frame_rows)
        if config.train.normalize_rewards:
            reward = reward / features.reward_scale
        action = self._box_actions if self._box else self._actions
        return Batch(
            features(now, t), features.mask(now), self._on_device(action), reward, discount,
            features(following, next_t), features.mask(following), weight,
        )  # fmt: skip

    def _rows(self, frame_rows: Array) -> Tensor:
        frames = picked(self._frames, self._on_device(frame_rows).flatten(1))
        frames = frames.view(*frame_rows.shape, -1)
        if self.setup.spaces.masked and self._frame_stack > 1:  # only the newest mask counts
            older = frames[:, :, :-1, : -self.setup.spaces.actions]
            return torch.cat([older.flatten(2), frames[:, :, -1]], dim=2)
        return frames.flatten(2)

    def _on_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.setup.config.device)


def _capacity(config: Config, frame_bytes: int, stack: int) -> tuple[int, int]:
    """How many transitions, and how many frames, one seed's buffer holds."""
    train = config.train
    per_round = config.env.step_limit if train.collect == "episode" else int(train.collect)
    transitions = min(train.buffer_size, train.rounds * (per_round or train.buffer_size))
    # Each episode takes one frame more than it has steps. Large frames get room for episodes of
    # 8 steps on average; shorter ones make the buffer forget sooner.
    spare = transitions // 8 if frame_bytes >= LARGE_FRAME_BYTES else transitions
    return transitions, transitions + spare + stack + 1


@njit(cache=True)
def _add(
    steps: Array, observations: Array, actions: Array, successors: Array, transitions: Array,
    box_actions: Array, counts: Array, trees: Array, highest_priority: Array, learned_from: Array,
    is_timeout: Array, ring: int, stack: int, new_frames: Array, rows: Array,
) -> int:  # fmt: skip
    """Store the transitions. With `rows`, only list their frames, and return how many."""
    capacity, width = transitions.shape[1], new_frames.shape[1]
    listed, older = 0, observations.shape[1] - width
    for i in range(len(steps)):
        step = steps[i]
        index, ending = step.seed, step.terminated + 2 * step.truncated
        if not learned_from[ending]:
            continue
        count = counts[index]
        for is_next in range(step.t > 0, 2):  # only an episode's first step brings both frames
            row = index * ring + count.frames % ring
            count.frames += 1
            if len(rows):
                rows[listed], row = row, listed
                listed += 1
            for j in range(width):
                new_frames[row, j] = (
                    successors[i, older + j] if is_next else observations[i, older + j]
                )

        while count.oldest < count.added:
            slot = count.oldest % capacity
            oldest = transitions[index, slot]
            has_its_frames = oldest.frame - min(stack - 1, oldest.t) >= count.frames - ring
            if has_its_frames and count.added - count.oldest < capacity:
                break
            count.timeouts -= is_timeout[oldest.ending]
            count.oldest += 1
            if len(trees):
                priorities.set_priority(trees[index], slot, 0.0)

        slot = count.added % capacity
        new = transitions[index, slot]
        new.frame, new.t, new.action = count.frames - 2, step.t, actions[i, 0]
        new.reward, new.ending = step.shaped, ending
        for j in range(box_actions.shape[2]):
            box_actions[index, slot, j] = actions[i, j]
        count.timeouts += is_timeout[ending]
        count.added += 1
        if len(trees):
            priorities.set_priority(trees[index], slot, highest_priority[index])
    return listed


@njit(cache=True, error_model="numpy")
def _sample(
    learning: Array, keys: Array, transitions: Array, stored_box_actions: Array, counts: Array,
    trees: Array, beta: float, n_step: int, gamma: float, bootstraps: Array, successor: Array,
    runs_on: Array, is_timeout: Array, ring: int, slots: Array, actions: Array, box_actions: Array,
    numbers: Array, frame_rows: Array,
) -> None:  # fmt: skip
    capacity, size, stack = transitions.shape[1], slots.shape[1], frame_rows.shape[3]
    t, next_t, reward, discount, weight = numbers
    uniforms, frames, endings = np.empty(size), np.empty(size, np.int64), np.empty(size, np.uint8)
    for index in range(len(learning)):
        if not learning[index]:
            continue
        count, stored = counts[index], transitions[index]
        for i in range(size):
            uniforms[i] = uniform(keys[index], count.draws + i)
        count.draws += size
        if len(trees):
            priorities.draw(trees[index], uniforms, beta, slots[index], weight[index])
        else:
            for i in range(size):
                slots[index, i] = (
                    count.oldest + int(uniforms[i] * (count.added - count.oldest))
                ) % capacity
        # A short loop over each record's first and last field, so that the cache misses overlap.
        for i in range(size):
            drawn = stored[slots[index, i]]
            frames[i], endings[i] = drawn.frame, drawn.ending

        for i in range(size):
            slot = slots[index, i]
            first = last = stored[slot]
            for j in range(box_actions.shape[2]):
                box_actions[index, i, j] = stored_box_actions[index, slot, j]
            total, scale = np.float64(first.reward), gamma * bootstraps[first.ending]
            for _ in range(n_step - 1):
                slot = slot + 1 if slot + 1 < capacity else 0
                follows = stored[slot].frame == last.frame + 1 + is_timeout[last.ending]
                if not (follows and runs_on[last.ending]):
                    break  # the window ends here, or nothing newer is stored yet
                last = stored[slot]
                total += scale * last.reward
                scale *= gamma * bootstraps[last.ending]
            ahead = np.int64(successor[last.ending] != LAST)
            later = 0 if successor[last.ending] == RESET else last.t + ahead
            t[index, i], next_t[index, i], actions[index, i] = first.t, later, first.action
            reward[index, i], discount[index, i] = total, scale
            count.timeouts_drawn += is_timeout[endings[i]]
            for place in range(stack):  # before an episode's start, its first frame repeats
                age = stack - 1 - place
                frame_rows[0, index, i, place] = (frames[i] - min(age, first.t)) % ring
                frame_rows[1, index, i, place] = (last.frame + ahead - min(age, later)) % ring
