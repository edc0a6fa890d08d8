"""Keep an environment to itself: its random numbers, wherever it draws them, and its crashes."""

import ctypes
import multiprocessing
import os
import random
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
_NUMPY_SEEDING: Any = np.random.bit_generator
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def _memory(generator: random.Random) -> memoryview:
    """Its state in place. `getstate` and `setstate` would cost more than a step of most tasks."""
    size = random.Random.__mro__[1].__basicsize__ - object.__basicsize__
    state = (ctypes.c_char * size).from_address(id(generator) + object.__basicsize__)
    return memoryview(state).cast("B")


_PYTHON_STATE = _memory(_PYTHON)


class Globals:
    """A state of the global generators: `np.random`, `random`, and any `others`."""

    __slots__ = ("_accessors", "_gauss", "_numpy", "_others", "_python", "_states")

    def __init__(self, others: Sequence[Any] = ()) -> None:
        self._others, self._python = others, memoryview(bytearray(_PYTHON_STATE))
        self._accessors = list(map(_accessors, others))
        self.save()

    @classmethod
    def private(cls, others: Sequence[Any] = ()) -> Globals:
        """One that leaves NumPy's present generator alone."""
        made = cls(others)
        made._numpy = np.random.MT19937(0)
        return made

    def load(self) -> None:
        set_bit_generator(self._numpy)
        _PYTHON_STATE[:] = self._python
        _PYTHON.gauss_next = self._gauss
        if self._others:
            for (_, write), state in zip(self._accessors, self._states, strict=True):
                write(state)

    def save(self) -> None:
        self._numpy: Any = get_bit_generator()
        self._python[:] = _PYTHON_STATE
        self._gauss = _PYTHON.gauss_next
        if self._others:
            self._states = [read() for read, _ in self._accessors]

    def seed(self, seed: int) -> None:
        """Load this state, and start every generator anew."""
        set_bit_generator(self._numpy)
        np.random.seed(seed)
        random.seed(seed)
        for index, generator in enumerate(self._others, 1):
            _seed(generator, int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))


def _accessors(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """To read its state, and to write it."""
    if isinstance(generator, np.random.Generator):
        place = generator.bit_generator, "state"
        return partial(getattr, *place), partial(setattr, *place)
    if isinstance(generator, random.Random):
        return generator.getstate, generator.setstate
    return generator.get_state, generator.set_state


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        getattr(generator, "manual_seed" if hasattr(generator, "manual_seed") else "seed")(seed)


def module_generators(code: Iterable[Any]) -> list[Any]:
    """Those that all copies of a task would share: the globals and class attributes of the modules
    that define `code` and of the user's that these use, and torch's if one of them uses torch.
    """
    torch: Any = sys.modules.get("torch")
    kinds = (*_GENERATORS, torch.Generator) if torch else _GENERATORS
    modules = [home for each in code if (home := _home(each))]
    packages = {module.__name__.partition(".")[0] for module in modules}
    found = {}
    for module in modules:
        if module.__name__.startswith(("gymnasium.", "trunclab.")):
            continue
        values = list(vars(module).values())
        classes = [each for each in values if isinstance(each, type) and _home(each) is module]
        for value in values + [each for kind in classes for each in vars(kind).values()]:
            if isinstance(value, kinds) and not isinstance(value, random.SystemRandom):
                found[id(value)] = value
            elif home := _home(value):
                package, file = home.__name__.partition(".")[0], vars(home).get("__file__") or ""
                is_library = not file or "-packages" in file or package in sys.stdlib_module_names
                if package == "torch":
                    found[id(torch.default_generator)] = torch.default_generator
                elif home not in modules and (package in packages or not is_library):
                    modules.append(home)
    return list(found.values())


def _home(code: Any) -> ModuleType | None:
    code = code.func if isinstance(code, partial) else code
    if isinstance(code, type | FunctionType):
        return sys.modules.get(code.__module__)
    return code if isinstance(code, ModuleType) else None


@contextmanager
def seeded(seed: int, others: Sequence[Any] = ()) -> Iterator[None]:
    """Let `seed` fix the global generators. One that is made without a seed draws it from them."""
    outer = Globals(others)
    entropy, reseed = _NUMPY_SEEDING.randbits, random.Random.seed

    def seed_from_global(self: random.Random, a: Any = None, version: int = 2) -> None:
        reseed(self, random.getrandbits(128) if a is None and not _is_one_off() else a, version)

    Globals.private(others).seed(seed)
    _NUMPY_SEEDING.randbits = random.getrandbits
    random.Random.seed = seed_from_global  # type: ignore[method-assign]
    try:
        yield
    finally:
        _NUMPY_SEEDING.randbits = entropy
        random.Random.seed = reseed  # type: ignore[method-assign]
        outer.load()


def _is_one_off() -> bool:
    """What a library draws on import or first use must not move the global generator."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(("trunclab.", "tempfile")) or frame.f_code.co_name == "<module>":
            return not module.startswith("trunclab.")
    return False


def apart(work: Callable[[Callable[[], None]], Any], patience: float | None) -> Any:
    """What `work(heartbeat)` returns in a forked process. None if it fails, dies or goes silent."""
    if sys.platform != "linux":  # elsewhere system libraries do not survive a fork
        with suppress(Exception, SystemExit):
            return work(lambda: None)
        return None
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            ours.close()
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # OpenMP would wait for threads that stayed in the parent
            theirs.send([work(lambda: theirs.send([]))])
        finally:
            os._exit(0)
    theirs.close()
    try:
        with ours, suppress(EOFError):
            while ours.poll(patience):
                if answer := ours.recv():
                    return answer[0]
        return None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
