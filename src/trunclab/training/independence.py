"""Python runs once for all the seeds of a stack. That is right while each would run it alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from trunclab.algorithms import Agent
from trunclab.jit.placeholders import Fallback
from trunclab.jit.python_state import PythonState
from trunclab.streams import Stream
from trunclab.training.surroundings import globals_state, seed_globals


class Independence:
    """It raises `Fallback` before anything is stored that a seed alone would not have given."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._stack, config = agent, agent.setup.stack, agent.config
        is_ours = self._stack.is_all_ours
        may_draw = not (is_ours and config.reward.function.startswith("trunclab."))
        self._is_alone = len(self._stack) == 1
        self._seeds_rounds = self._is_alone and may_draw
        self._has_state = not (is_ours or self._is_alone)
        self._generators, self._state = globals_state(), self._digest()

    def begin(self, round_: int) -> None:
        if self._seeds_rounds:  # so that a resumed run draws what an unbroken one does
            seed_globals(self._agent.config.seeds[0], Stream.GLOBALS, round_)
        elif round_.bit_count() <= 1 + round_ % 2:  # 2^k and 2^k + 1, as a state may alternate
            self.check()

    def check(self) -> None:
        if not self._is_alone and globals_state() != self._generators:
            raise Fallback("it draws from a global generator")
        if self._stack.was_out_of_step and self._digest() != self._state:
            raise Fallback(
                "it keeps a state in Python, and its seeds take different numbers of steps"
            )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Seeds are always out of step here, as their episodes end when they will."""
        self.check()
        was_out_of_step, before = self._stack.was_out_of_step, self._digest()
        yield
        self._stack.was_out_of_step = was_out_of_step
        if self._digest() != before:
            raise Fallback("it changes a state in Python while it is evaluated")

    def _digest(self) -> bytes:
        return PythonState(self._agent).digest if self._has_state else b""
