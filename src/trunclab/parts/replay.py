"""A replay buffer for each seed, with n-step windows, frame stacks and priorities.

Observations are stored once, in a ring of frames on the learner's device. An episode of k steps
takes k + 1 frames, so a transition's successor is always the frame after its own, and
two transitions belong to one episode exactly when their frames are neighbours.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.compiled import njit
from trunclab.config import Config
from trunclab.errors import TrunclabError
from trunclab.parts import priorities
from trunclab.parts.rollout import Rollout
from trunclab.parts.setup import Setup, State, Stored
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
LARGE_FRAME_BYTES = 4096


class Batch(NamedTuple):
    """Sampled transitions, [seeds, batch, ...]. With n-step returns, "next" is the window's end."""

    observation: Tensor  # as a network takes it
    mask: Tensor | None  # of the allowed actions, if the task has one
    action: Tensor  # an index, or numbers in [-1, 1]
    reward: Tensor  # summed and discounted over the window
    discount: Tensor  # gamma ** steps, or 0 where the truncation rule does not bootstrap
    next_observation: Tensor  # what the rule bootstraps from
    next_mask: Tensor | None
    weight: Tensor  # of each loss in the gradient: its importance weight / batch size


class Replay(Stored):
    def __init__(self, setup: Setup) -> None:
        config, spaces = setup.config, setup.spaces
        if config.train.envs > 1:
            raise TrunclabError(
                f"train.envs={config.train.envs}: {config.algo.name} learns from replay, which "
                "follows one environment a seed"
            )
        self.setup, self.config = setup, config
        lanes, size, stack = len(config.seeds), config.train.batch_size, spaces.frame_stack
        # A stored frame is the end of a row: the newest picture of a stack, then any mask.
        self._width = spaces.row_width - spaces.width + spaces.width // stack
        box = spaces.actions * spaces.is_continuous
        frame_bytes = self._width * np.dtype(spaces.dtype).itemsize
        capacity, ring = _capacity(config, frame_bytes, stack)
        each = TRANSITION.itemsize + 4 * box + 32 * config.replay.prioritized
        self.bytes_per_seed = ring * frame_bytes + capacity * each
        if not setup.trains:
            capacity, ring, size = 1, 2, 1

        # NumPy's zeros take no memory until they are written.
        self.transitions = np.zeros((lanes, capacity), TRANSITION)
        self.box_actions = np.zeros((lanes, capacity, box), np.float32)
        self.frames = self._on_device(np.zeros((lanes, ring, self._width), spaces.dtype))
        self.counts = np.zeros(lanes, COUNTS)
        self.trees = priorities.new_trees(lanes if config.replay.prioritized else 0, capacity)
        self.highest_priority = np.ones(lanes)

        self._keys = stream_keys(config.seeds, Stream.REPLAY)
        self._stack, self._ring = stack, ring
        self._all_frames, self._is_on_host = self.frames.flatten(0, 1), self.frames.is_cpu
        self._rule, self._is_timeout = treat(setup.mode, *_ENDINGS), is_timeout(*_ENDINGS)

        # The sampled batch. `sample` refills these arrays and `batch` reads them.
        self._slots, self._actions = np.zeros((2, lanes, size), np.int64)
        self._box_actions = np.zeros((lanes, size, box), np.float32)
        # t, next t, reward, discount and weight
        self._numbers = np.zeros((5, lanes, size), np.float32)
        self._numbers[4] = 1 / size
        self._frame_rows = np.zeros((2, lanes, size, stack), np.int64)  # now and next
        setup.parts.append(self)

    def add(self, rollout: Rollout) -> None:
        steps, successors = rollout.steps, rollout.successors
        # Frames for another device are listed first, and sent there together.
        rows = np.empty(0 if self._is_on_host else 2 * len(steps), np.int64)
        shape = len(rows), self._width
        frames = self._all_frames.numpy() if self._is_on_host else np.empty(shape, successors.dtype)
        # A ring is filled at most once in a call, so no two of its frames compete for one row.
        for first in range(0, len(steps), self._ring // 2):
            part = slice(first, first + self._ring // 2)
            count = _add(
                steps[part], rollout.observations[part], rollout.actions[part], successors[part],
                self.transitions, self.box_actions, self.counts, self.trees, self.highest_priority,
                self._rule.learned_from, self._is_timeout, self._ring, self._stack, frames, rows,
            )  # fmt: skip
            if count:
                self._all_frames[self._on_device(rows[:count])] = self._on_device(frames[:count])

    def is_warm(self) -> NDArray[np.bool_]:
        added = self.counts["added"]
        return (added >= self.config.train.warmup) & (added > self.counts["oldest"])

    def sample(self, learning: NDArray[np.bool_]) -> None:
        """Draw a new batch for each learning seed."""
        train, beta, rule = self.config.train, self.config.replay.beta, self._rule
        _sample(
            learning, self._keys, self.transitions, self.box_actions, self.counts, self.trees,
            beta + (1 - beta) * self.setup.progress, train.n_step, train.gamma, rule.bootstraps,
            rule.successor, rule.runs_on, self._is_timeout, self._ring, self._slots,
            self._actions, self._box_actions, self._numbers, self._frame_rows,
        )  # fmt: skip

    def batch(self) -> Batch:
        features = self.setup.features
        t, next_t, reward, discount, weight = map(self._on_device, self._numbers)
        now, later = map(self._rows, self._frame_rows)
        if self.config.train.normalize_rewards:
            reward = reward / features.reward_scale
        action = self._box_actions if self.setup.spaces.is_continuous else self._actions
        return Batch(
            features(now, t), features.mask(now), self._on_device(action), reward, discount,
            features(later, next_t), features.mask(later), weight,
        )  # fmt: skip

    def reprioritize(self, learning: NDArray[np.bool_], results: dict[str, Tensor]) -> None:
        """From the `td_error` among an update's results."""
        if not self.config.replay.prioritized:
            return
        if "td_error" not in results or results["td_error"].shape != self._slots.shape:
            raise TrunclabError(
                "replay=prioritized needs an error for each sample: let algo.objective return "
                '{"loss": ..., "td_error": target - prediction}'
            )
        priorities.reprioritize(
            self.trees, self.highest_priority, learning, self._slots,
            results["td_error"].cpu().numpy(), self.config.replay.alpha,
        )  # fmt: skip

    def state(self, lane: int) -> State:
        counts = self.counts[lane]
        state = {
            "counts": counts,
            "transitions": self.transitions[lane, : counts["added"]],
            "box_actions": self.box_actions[lane, : counts["added"]],
            "frames": self.frames[lane, : counts["frames"]].cpu().numpy(),
            "highest_priority": self.highest_priority[lane],
        }
        return state | ({"tree": self.trees[lane]} if len(self.trees) else {})

    def restore(self, lane: int, state: State) -> None:
        self.counts[lane] = state["counts"]
        self.transitions[lane, : len(state["transitions"])] = state["transitions"]
        self.box_actions[lane, : len(state["box_actions"])] = state["box_actions"]
        self.frames[lane, : len(state["frames"])] = torch.from_numpy(state["frames"])
        self.highest_priority[lane] = state["highest_priority"]
        if len(self.trees):
            self.trees[lane] = state["tree"]

    def _rows(self, frame_rows: Array) -> Tensor:
        frames = self._all_frames.index_select(0, self._on_device(frame_rows).view(-1))
        frames = frames.view(*frame_rows.shape, -1)
        if self.setup.spaces.masked and self._stack > 1:  # only the newest frame's mask counts
            older = frames[:, :, :-1, : -self.setup.spaces.actions]
            return torch.cat([older.flatten(2), frames[:, :, -1]], dim=2)
        return frames.flatten(2)

    def _on_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.config.device)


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
    listed = 0
    for i in range(len(steps)):
        step = steps[i]
        lane, ending = step.lane, step.terminated + 2 * step.truncated
        if not learned_from[ending]:
            continue
        count = counts[lane]
        for is_next in range(step.t > 0, 2):  # only an episode's first step brings both frames
            source = successors if is_next else observations
            row = lane * ring + count.frames % ring
            count.frames += 1
            if len(rows):
                rows[listed], row = row, listed
                listed += 1
            for j in range(width):
                new_frames[row, j] = source[i, source.shape[1] - width + j]

        while count.oldest < count.added:
            slot = count.oldest % capacity
            oldest = transitions[lane, slot]
            has_its_frames = oldest.frame - min(stack - 1, oldest.t) >= count.frames - ring
            if has_its_frames and count.added - count.oldest < capacity:
                break
            count.timeouts -= is_timeout[oldest.ending]
            count.oldest += 1
            if len(trees):
                priorities.set_priority(trees[lane], slot, 0.0)

        slot = count.added % capacity
        new = transitions[lane, slot]
        new.frame, new.t, new.action = count.frames - 2, step.t, actions[i, 0]
        new.reward, new.ending = step.shaped, ending
        for j in range(box_actions.shape[2]):
            box_actions[lane, slot, j] = actions[i, j]
        count.timeouts += is_timeout[ending]
        count.added += 1
        if len(trees):
            priorities.set_priority(trees[lane], slot, highest_priority[lane])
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
    for lane in range(len(learning)):
        if not learning[lane]:
            continue
        count, stored = counts[lane], transitions[lane]
        for i in range(size):
            uniforms[i] = uniform(keys[lane], count.draws + i)
        count.draws += size
        if len(trees):
            priorities.draw(trees[lane], uniforms, beta, slots[lane], weight[lane])
        else:
            for i in range(size):
                slots[lane, i] = (
                    count.oldest + int(uniforms[i] * (count.added - count.oldest))
                ) % capacity
        # A short loop over each record's first and last field, so that the cache misses overlap.
        for i in range(size):
            drawn = stored[slots[lane, i]]
            frames[i], endings[i] = drawn.frame, drawn.ending

        for i in range(size):
            slot = slots[lane, i]
            first = last = stored[slot]
            for j in range(box_actions.shape[2]):
                box_actions[lane, i, j] = stored_box_actions[lane, slot, j]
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
            t[lane, i], next_t[lane, i], actions[lane, i] = first.t, later, first.action
            reward[lane, i], discount[lane, i] = total, scale
            count.timeouts_drawn += is_timeout[endings[i]]
            for place in range(stack):  # before an episode's start, its first frame repeats
                age = stack - 1 - place
                frame_rows[0, lane, i, place] = lane * ring + (frames[i] - min(age, first.t)) % ring
                next_frame = last.frame + ahead - min(age, later)
                frame_rows[1, lane, i, place] = lane * ring + next_frame % ring
