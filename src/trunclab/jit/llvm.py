"""Write machine code from Python, with the LLVM that Numba brings. No C compiler is involved.

Arithmetic on a `Value` computes nothing. It appends the instruction to a function's `Code`.
"""

import ctypes
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partialmethod
from typing import Any, NamedTuple

import torch
from llvmlite import binding

TYPES = {
    torch.float32: "float", torch.float64: "double", torch.int64: "i64", torch.int32: "i32",
    torch.uint8: "i8", torch.bool: "i1",
}  # fmt: skip
_FEATURES = binding.get_host_cpu_features()
# Floats in a register. Only speed depends on it.
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4


class Code:
    """The body of a function, which returns whether an index was out of range."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names = (f"%v{n}" for n in itertools.count())

    def emit(self, instruction: str) -> str:
        name = next(self._names)
        self.lines.append(f"{name} = {instruction}")
        return name

    def constant(self, number: float, dtype: torch.dtype, width: int = 1) -> Value:
        if dtype.is_floating_point:
            rounded = ctypes.c_float(number).value if dtype == torch.float32 else number
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            text = str(int(bool(number) if dtype == torch.bool else number))
        return Value(self, text if width == 1 else f"splat ({TYPES[dtype]} {text})", dtype, width)

    def variable(self, first: Value) -> Variable:
        variable = Variable(next(self._names), first)
        self.lines.insert(0, f"{variable.name} = alloca {first.type}")
        variable.set(first)
        return variable

    def range(self, stop: Any, step: int = 1) -> Iterator[Any]:
        """A loop in the machine code. In Python its body runs once."""
        if isinstance(stop, int) and stop <= step:
            yield from range(min(stop, 1))
            return
        counter = self.variable(self.constant(0, torch.int64))
        for _ in self._while(lambda: counter.get() < stop):
            yield counter.get()
            counter.set(counter.get() + step)

    def ones(self, mask: Variable, count: int = 1) -> Iterator[list[Value]]:
        """A loop that takes the places of its lowest `count` ones, while it has so many."""

        def take() -> Value:
            rest = mask.get()
            mask.set(rest & (rest - 1))
            return rest.new(f"call i64 @llvm.cttz.i64({rest.typed}, i1 true)")

        def left() -> Value:
            return mask.first.new(f"call i64 @llvm.ctpop.i64({mask.get().typed})")

        for _ in self._while(lambda: left() >= count if count > 1 else mask.get().ne(0)):
            yield [take() for _ in range(count)]

    def _while(self, test: Callable[[], Value]) -> Iterator[None]:
        body, end = next(self._names), next(self._names)
        self._branch(test(), body, end, then=body)
        yield
        self._branch(test(), body, end, then=end)

    def _branch(self, test: Value, if_true: str, if_false: str, then: str) -> None:
        self.lines += [f"br {test.typed}, label {if_true}, label {if_false}", f"{then[1:]}:"]

    def tiles(self, length: int, size: int) -> Iterator[tuple[Any, int]]:
        """The start and size of each tile: a loop over the whole ones, then what is left."""
        rest = length % size
        for start in self.range(length - rest, size):
            yield start, size
        if rest:
            yield length - rest, rest

    def vectors(self, length: int, size: int) -> Iterator[tuple[Any, int]]:
        """Tiles that LLVM can keep in registers, which it cannot with a width such as 36."""
        for start, width in self.tiles(length, size):
            while width:
                piece = width if width <= LANES else 2 ** (width.bit_length() - 1)
                yield start, piece
                start, width = start + piece, width - piece

    def check(self, index: Value, length: int) -> None:
        outside, onward = (index < 0) | (index >= length), next(self._names)
        packed = self.emit(f"bitcast {outside.typed} to i{index.width}")
        is_inside = outside.new(f"icmp eq i{index.width} {packed}, 0", width=1)
        self._branch(is_inside, onward, "%refuse", then=onward)

    def __str__(self) -> str:
        return "\n".join([*self.lines, "ret i8 0", "refuse:", "ret i8 1"])


@dataclass(eq=False)
class Value:
    """`width` numbers, which LLVM maps onto whatever registers the processor has."""

    code: Code
    name: str
    dtype: torch.dtype
    width: int

    @property
    def type(self) -> str:
        return TYPES[self.dtype] if self.width == 1 else f"<{self.width} x {TYPES[self.dtype]}>"

    @property
    def typed(self) -> str:
        return f"{self.type} {self.name}"

    def new(self, instruction: str, dtype: torch.dtype | None = None, width: int = 0) -> Value:
        return Value(
            self.code, self.code.emit(instruction), dtype or self.dtype, width or self.width
        )

    def like(self, other: Any) -> Value:
        if isinstance(other, Value):
            return other.repeated(self.width)
        return self.code.constant(other, self.dtype, self.width)

    def repeated(self, width: int) -> Value:
        return self if self.width == width else join([self, self]).shuffled([0] * width)

    def shuffled(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The elements at `order`, counting on into `other`."""
        if len(order) == 1:
            return self.new(f"extractelement {self.typed}, i32 {order[0]}", width=1)
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {n}' for n in order)}>"
        pair = f"{self.typed}, {(other or self).typed}"
        return self.new(f"shufflevector {pair}, {mask}", width=len(order))

    def to(self, dtype: torch.dtype, how: str = "") -> Value:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        is_wider, is_signed = dtype.itemsize >= self.dtype.itemsize, self.dtype.is_signed
        if self.dtype.is_floating_point and not dtype.is_floating_point:
            usual = "fptosi"
        elif self.dtype.is_floating_point:
            usual = "fpext" if is_wider else "fptrunc"
        elif dtype.is_floating_point:
            usual = "sitofp" if is_signed else "uitofp"
        else:
            usual = ("sext" if is_signed else "zext") if is_wider else "trunc"
        into = Value(self.code, "", dtype, self.width).type
        made = self.new(f"{how or usual} {self.typed} to {into}", dtype)
        # Of NaN it is "poison", which could slip through the check of an index.
        return made.new(f"freeze {made.typed}") if (how or usual) == "fptosi" else made

    def as_bits(self) -> Value:
        """Up to 64 truth values as one number."""
        packed = self.code.emit(f"bitcast {self.typed} to i{self.width}")
        how = "zext" if self.width < 64 else "bitcast"
        return self.new(f"{how} i{self.width} {packed} to i64", torch.int64, 1)

    def call(self, function: str, *others: Any) -> Value:
        """One of LLVM's functions of floats."""
        suffix = f"v{self.width}" * (self.width > 1) + f"f{8 * self.dtype.itemsize}"
        operands = ", ".join(self.like(each).typed for each in (self, *others))
        return self.new(f"call {self.type} @llvm.{function}.{suffix}({operands})")

    def fma(self, factor: Any, term: Any) -> Value:
        """self * factor + term, rounded once."""
        if self.dtype.is_floating_point:
            return self.call("fmuladd", factor, term)
        return self * factor + term

    def where(self, condition: Value, other: Any) -> Value:
        test = condition.to(torch.bool).typed
        return self.new(f"select {test}, {self.typed}, {self.like(other).typed}")

    def _binary(self, of_floats: str, of_integers: str, other: Any) -> Value:
        name = of_floats if self.dtype.is_floating_point else of_integers
        dtype = torch.bool if "cmp" in name else None
        return self.new(f"{name} {self.typed}, {self.like(other).name}", dtype)

    __add__ = __radd__ = partialmethod(_binary, "fadd", "add")
    __sub__ = partialmethod(_binary, "fsub", "sub")
    __mul__ = __rmul__ = partialmethod(_binary, "fmul", "mul")
    __truediv__ = __floordiv__ = partialmethod(_binary, "fdiv", "sdiv")
    __and__ = partialmethod(_binary, "", "and")
    __or__ = partialmethod(_binary, "", "or")
    __lshift__ = partialmethod(_binary, "", "shl")
    __lt__ = partialmethod(_binary, "fcmp olt", "icmp slt")
    __le__ = partialmethod(_binary, "fcmp ole", "icmp sle")
    __gt__ = partialmethod(_binary, "fcmp ogt", "icmp sgt")
    __ge__ = partialmethod(_binary, "fcmp oge", "icmp sge")
    eq = partialmethod(_binary, "fcmp oeq", "icmp eq")
    ne = partialmethod(_binary, "fcmp une", "icmp ne")


def join(numbers: Sequence[Value]) -> Value:
    if len(numbers) == 1:
        return numbers[0]
    vector = Value(numbers[0].code, "poison", numbers[0].dtype, len(numbers))
    for n, number in enumerate(numbers):
        vector = vector.new(f"insertelement {vector.typed}, {number.typed}, i32 {n}")
    return vector


class Variable(NamedTuple):
    name: str
    first: Value

    def get(self) -> Value:
        return self.first.new(f"load {self.first.type}, ptr {self.name}")

    def set(self, value: Value) -> None:
        value.code.lines.append(f"store {value.typed}, ptr {self.name}")


@dataclass
class Pointer:
    """Shifts and strides count elements."""

    code: Code
    name: str
    dtype: torch.dtype

    def __add__(self, shift: Any) -> Pointer:
        steps = shift.name if isinstance(shift, Value) else shift
        address = f"getelementptr i{8 * self.dtype.itemsize}, ptr {self.name}, i64 {steps}"
        return Pointer(self.code, self.code.emit(address), self.dtype) if steps else self

    def load(self, width: int = 1, stride: int = 1) -> Value:
        if width > 1 and stride == 0:
            return self.load().repeated(width)
        if width > 1 and stride != 1:
            return join([(self + n * stride).load() for n in range(width)])
        kind = Value(self.code, "", self._stored, width)
        return kind.new(f"load {kind.type}, ptr {self.name}, align 1").to(self.dtype)

    def store(self, value: Value, stride: int = 1) -> None:
        if value.width == 1 or stride == 1:
            self.code.lines.append(
                f"store {value.to(self._stored).typed}, ptr {self.name}, align 1"
            )
        else:
            for n in range(value.width):
                (self + n * stride).store(value.shuffled([n]))

    @property
    def _stored(self) -> torch.dtype:
        return torch.uint8 if self.dtype == torch.bool else self.dtype


_addresses: dict[str, int] = {}


def compiled(functions: Sequence[str]) -> list[int]:
    """The address of each function, given from its parameters on. A process compiles each once."""
    new = {text: f"f{len(_addresses)}.{n}" for n, text in enumerate(functions)}
    if new := {text: name for text, name in new.items() if text not in _addresses}:
        module = binding.parse_assembly(
            "\n".join(f"define i8 @{name}{text}" for text, name in new.items())
        )
        engine, tidy = _compiler()
        tidy(module)
        engine.add_module(module)
        engine.finalize_object()
        _addresses.update({text: engine.get_function_address(name) for text, name in new.items()})
    return [_addresses[text] for text in functions]


@cache
def _compiler() -> tuple[Any, Callable[[Any], None]]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), _FEATURES.flatten(), opt=2, jit=True
    )

    def tidy(module: Any) -> None:
        # The code is vectorised already. Only its variables have yet to become registers.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        options = binding.create_pipeline_tuning_options()
        passes.run(module, binding.create_pass_builder(machine, options))

    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine), tidy
