"""A replay buffer for each seed, with n-step windows, frame stacks and priorities.

Observations are stored once, in a ring of frames on the learner's device. An episode of k steps
takes k + 1 frames, so a transition's true next observation is always the frame after its own, and
two transitions belong to one episode exactly when their frames are neighbours.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray

from trunclab.agent import priorities
from trunclab.agent.loss import Batch
from trunclab.capacity import replay_capacity
from trunclab.config import Config
from trunclab.spaces import Spaces
from trunclab.streams import Stream, stream_keys, uniform
from trunclab.truncation import is_timeout, treat

Array = NDArray[Any]

TRANSITION = np.dtype(
    [
        ("frame", "i8"),  # counts up forever; the ring holds it at frame % size
        ("reward", "f4"),
        ("t", "i4"),
        ("action", "u2"),
        ("ending", "u1"),  # the environment's own flags: terminated + 2 * truncated
    ],
    align=True,
)
# Running totals of one seed. The transitions from `oldest` up to `added` are in the buffer.
COUNTS = np.dtype(
    [(name, "i8") for name in ("added", "oldest", "frames", "timeouts", "draws", "timeouts_drawn")]
)
_ENDINGS = ([False, True, False, True], [False, False, True, True])


class Replay:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config = config
        lanes, size, stack = len(config.seeds), config.train.batch_size, spaces.frame_stack
        capacity, ring = replay_capacity(config, spaces)
        self.transitions = np.zeros((lanes, capacity), TRANSITION)
        self.counts = np.zeros(lanes, COUNTS)
        # NumPy's zeros take no memory until they are written.
        frames = np.zeros((lanes, ring, spaces.width // stack), spaces.dtype)
        self.frames = torch.from_numpy(frames).to(config.device)
        self.trees = priorities.new_trees(lanes if config.replay.prioritized else 0, capacity)
        self.highest_priority = np.ones(lanes)

        self._keys = stream_keys(config.seeds, Stream.REPLAY)
        self._stack, self._ring = stack, ring
        self._all_frames = self.frames.flatten(0, 1)
        rule = treat(config.mode, *_ENDINGS)
        self._bootstraps, self._learned_from = rule.bootstraps, rule.learned_from
        self._is_timeout = is_timeout(*_ENDINGS)

        # The sampled batch. `sample` refills these arrays and `batch` reads them.
        self._slots = np.zeros((lanes, size), np.int64)
        self._actions = np.zeros((lanes, size), np.int64)
        self._numbers = np.zeros(
            (5, lanes, size), np.float32
        )  # t, next t, reward, discount, weight
        self._numbers[4] = 1 / size
        self._frame_rows = np.zeros((2, lanes, size, stack), np.int64)  # now and next

    def add(self, steps: Array, observations: Array, next_observations: Array) -> None:
        """Store steps, which are in order for each seed."""
        width = self._all_frames.shape[1]
        new_frames = np.empty((2 * len(steps), width), observations.dtype)
        rows = np.empty(2 * len(steps), np.int64)
        # A ring is filled at most once in a call, so no two of its frames compete for one row.
        done = 0
        while done < len(steps):
            end = done + self._ring // 2
            count = _add(
                steps[done:end], observations[done:end], next_observations[done:end],
                self.transitions, self.counts, self.trees, self.highest_priority,
                self._learned_from, self._is_timeout, self._ring, self._stack, new_frames, rows,
            )  # fmt: skip
            self._all_frames.index_copy_(
                0, self._on_device(rows[:count]), self._on_device(new_frames[:count])
            )
            done = end

    def is_warm(self) -> NDArray[np.bool_]:
        added = self.counts["added"]
        return (added >= self.config.train.warmup) & (added > self.counts["oldest"])

    def sample(self, learning: NDArray[np.bool_], progress: float) -> None:
        """Draw a new batch for each learning seed. `progress` runs from 0 to 1 over training."""
        train, beta = self.config.train, self.config.replay.beta
        _sample(
            learning, self._keys, self.transitions, self.counts, self.trees,
            beta + (1 - beta) * progress, train.n_step, train.gamma, self._bootstraps,
            self._is_timeout, self._ring, self._slots, self._actions, self._numbers,
            self._frame_rows,
        )  # fmt: skip

    def batch(self) -> Batch:
        t, next_t, reward, discount, weight = self._on_device(self._numbers)
        frames = self._all_frames.index_select(0, self._on_device(self._frame_rows).view(-1))
        observation, next_observation = frames.view(2, *t.shape, -1)
        action = self._on_device(self._actions)
        return Batch(observation, t, action, reward, discount, next_observation, next_t, weight)

    def reprioritize(self, learning: NDArray[np.bool_], td_errors: torch.Tensor) -> None:
        if self.config.replay.prioritized:
            priorities.reprioritize(
                self.trees, self.highest_priority, learning, self._slots, td_errors.numpy(),
                self.config.replay.alpha,
            )  # fmt: skip

    def state(self, lane: int) -> dict[str, Array]:
        counts = self.counts[lane]
        state = {
            "counts": counts,
            "transitions": self.transitions[lane, : counts["added"]],
            "frames": self.frames[lane, : counts["frames"]].cpu().numpy(),
            "highest_priority": self.highest_priority[lane],
        }
        return state | ({"tree": self.trees[lane]} if len(self.trees) else {})

    def restore(self, lane: int, state: dict[str, Array]) -> None:
        self.counts[lane] = state["counts"]
        self.transitions[lane, : len(state["transitions"])] = state["transitions"]
        self.frames[lane, : len(state["frames"])] = torch.from_numpy(state["frames"])
        self.highest_priority[lane] = state["highest_priority"]
        if len(self.trees):
            self.trees[lane] = state["tree"]

    def _on_device(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.frames.device)


@njit(cache=True)
def _add(
    steps: Array, observations: Array, next_observations: Array, transitions: Array, counts: Array,
    trees: Array, highest_priority: Array, learned_from: Array, is_timeout: Array, ring: int,
    stack: int, new_frames: Array, rows: Array,
) -> int:  # fmt: skip
    """Store the transitions, and list the frames to write. Returns how many frames those are."""
    capacity, width = transitions.shape[1], new_frames.shape[1]
    listed = 0
    for i in range(len(steps)):
        step = steps[i]
        lane, ending = step.lane, step.terminated + 2 * step.truncated
        if not learned_from[ending]:
            continue
        count = counts[lane]
        for is_next in range(step.t > 0, 2):  # only an episode's first step brings both frames
            source = next_observations if is_next else observations
            newest, into = source[i, source.shape[1] - width :], new_frames[listed]
            for j in range(width):
                into[j] = newest[j]
            rows[listed] = lane * ring + count.frames % ring
            count.frames += 1
            listed += 1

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
        new.frame, new.t, new.action = count.frames - 2, step.t, step.action
        new.reward, new.ending = step.shaped, ending
        count.timeouts += is_timeout[ending]
        count.added += 1
        if len(trees):
            priorities.set_priority(trees[lane], slot, highest_priority[lane])
    return listed


@njit(cache=True, error_model="numpy")
def _sample(
    learning: Array, keys: Array, transitions: Array, counts: Array, trees: Array, beta: float,
    n_step: int, gamma: float, bootstraps: Array, is_timeout: Array, ring: int, slots: Array,
    actions: Array, numbers: Array, frame_rows: Array,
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
            total, scale = np.float64(first.reward), gamma
            for _ in range(n_step - 1):
                slot = slot + 1 if slot + 1 < capacity else 0
                if stored[slot].frame != last.frame + 1:
                    break  # the episode ends here, or nothing newer is stored yet
                last = stored[slot]
                total += scale * last.reward
                scale *= gamma
            t[lane, i], next_t[lane, i], actions[lane, i] = first.t, last.t + 1, first.action
            reward[lane, i], discount[lane, i] = total, scale * bootstraps[last.ending]
            count.timeouts_drawn += is_timeout[endings[i]]
            for place in range(stack):  # before an episode's start, its first frame repeats
                age = stack - 1 - place
                frame_rows[0, lane, i, place] = lane * ring + (frames[i] - min(age, first.t)) % ring
                next_frame = last.frame + 1 - min(age, last.t + 1)
                frame_rows[1, lane, i, place] = lane * ring + next_frame % ring
