"""SIMD vectors as a Numba type, so that a kernel reads as arithmetic and runs in registers.

A vector has ``LANES`` floats, as many as the processor's widest register. A longer one is an array
of such registers: as one vector of, say, 24 floats, LLVM would break it into scalars.
Scalars mix freely with vectors. Nothing here checks bounds.
"""

import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any
Pointer: TypeAlias = Any
Record: TypeAlias = Any

X86 = platform.machine().lower() in ("x86_64", "amd64")
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
REGISTERS = 16 if X86 and LANES < 16 else 32
FLUSH_BITS = 0x8040  # of x86's MXCSR: flush results to zero, and read denormals as zero

FLOAT, INT = ir.FloatType(), ir.IntType(32)
REGISTER = ir.VectorType(FLOAT, LANES)

kernel = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class VectorType(types.Type):
    """The Numba type of a vector of ``lanes`` floats."""

    def __init__(self, lanes: int) -> None:
        self.registers = lanes // LANES
        super().__init__(f"float32x{lanes}")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    """A vector's layout in LLVM: one register, or an array of them."""

    def __init__(self, manager: Any, kind: VectorType) -> None:
        several = ir.ArrayType(REGISTER, kind.registers)
        super().__init__(manager, kind, REGISTER if kind.registers == 1 else several)


VECTOR = VectorType(LANES)


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    """Emit a vector of the lanes of ``first`` and ``second`` that ``order`` lists."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(order))(list(order)))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with ``scalar`` in every lane."""
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT(0))
    return shuffle(builder, single, single, [0] * lanes)


def unpack(builder: Any, x: Any) -> list[Any]:
    """The registers of a vector."""
    return [x] if x.type == REGISTER else cgutils.unpack_tuple(builder, x)


def pack(builder: Any, registers: Sequence[Any]) -> Any:
    """The vector of these registers."""
    return registers[0] if len(registers) == 1 else cgutils.pack_array(builder, registers)


def widest(*kinds: Any) -> VectorType | None:
    """The first vector type among ``kinds``, which is the type of an operation on them."""
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation that calls ``emit(builder, *registers)``, with any scalar spread out."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        def registers(value: Any, kind: Any) -> list[Any]:
            if isinstance(kind, VectorType):
                return unpack(builder, value)
            scalar = context.cast(builder, value, kind, types.float32)
            return [splat(builder, scalar, LANES)] * signature.return_type.registers

        by_register = zip(*map(registers, values, signature.args), strict=True)
        return pack(builder, [emit(builder, *operands) for operands in by_register])

    return generate


def define_arithmetic(name: str, instruction: str) -> None:
    """Define the operator ``name`` on vectors as an LLVM instruction.

    A product followed by a sum contracts into one fused instruction.
    """
    generate = lowering(lambda b, x, y: getattr(b, instruction)(x, y, flags=["contract"]))
    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        type_callable(function)(lambda context: lambda x, y: widest(x, y))
        lower_builtin(function, VectorType, VectorType)(generate)
        lower_builtin(function, VectorType, types.Number)(generate)
        lower_builtin(function, types.Number, VectorType)(generate)


define_arithmetic("add", "fadd")
define_arithmetic("sub", "fsub")
define_arithmetic("mul", "fmul")
define_arithmetic("truediv", "fdiv")


def lane_by_lane(emit: Callable[[Any, Any], Any]) -> Any:
    """An intrinsic of one vector, whose code ``emit`` generates."""
    return intrinsic(lambda context, x: (VECTOR(x), lowering(emit)))


def llvm_function(name: str) -> Any:
    """LLVM's function ``name`` as an intrinsic of one vector."""

    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, [x])

    return lane_by_lane(emit)


def emit_low_bits_as_exponent(builder: Any, x: Any) -> Any:
    """Emit a shift of each float's lowest bits into its exponent."""
    bits = builder.bitcast(x, ir.VectorType(INT, LANES))
    return builder.bitcast(builder.shl(bits, splat(builder, INT(23), LANES)), x.type)


vector = lane_by_lane(lambda builder, x: x)
low_bits_as_exponent = lane_by_lane(emit_low_bits_as_exponent)
sqrt, log, absolute = llvm_function("sqrt"), llvm_function("log"), llvm_function("fabs")


@intrinsic
def if_less(context: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """``then`` in the lanes where x < y, and ``otherwise`` in the rest, which includes NaN."""

    def emit(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), then, otherwise)

    return VECTOR(x, y, then, otherwise), lowering(emit)


@intrinsic
def lane_sum(context: Any, x: Any) -> Any:
    """The sum of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        total, half = values[0], LANES // 2
        while half:
            turned = [(lane + half) % LANES for lane in range(LANES)]
            total, half = builder.fadd(total, shuffle(builder, total, total, turned)), half // 2
        return builder.extract_element(total, INT(0))

    return types.float32(x), generate


@intrinsic
def uniform(context: Any, counter: Any) -> Any:
    """Numbers in [0, 1) that hash ``counter + lane``, by Wellons's lowbias32."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        x = splat(builder, builder.trunc(values[0], INT), LANES)
        x = builder.add(x, x.type(list(range(LANES))))
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
            x = builder.xor(x, builder.lshr(x, x.type([shift] * LANES)))
            x = builder.mul(x, x.type([factor] * LANES))
        top = builder.sitofp(builder.lshr(x, x.type([8] * LANES)), REGISTER)
        return builder.fmul(top, splat(builder, FLOAT(2.0**-24), LANES))

    return VECTOR(types.int64), generate


def vector_at(builder: Any, pointer: Any, index: Any, register: int = 0) -> Any:
    """Emit a pointer to one register of the vector at ``pointer[index]``."""
    first = builder.gep(pointer, [builder.add(index, index.type(register * LANES))])
    return builder.bitcast(first, REGISTER.as_pointer())


def loader(lanes: int) -> Any:
    """A function of ``(pointer, index)`` that reads ``lanes`` floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        places = [vector_at(builder, values[0], values[1], n) for n in range(lanes // LANES)]
        return pack(builder, [builder.load(place, align=4) for place in places])

    kind = VectorType(lanes)
    return intrinsic(lambda context, pointer, index: (kind(pointer, types.int64), generate))


load = loader(LANES)


@intrinsic
def store(context: Any, pointer: Any, index: Any, x: Any) -> Any:
    """Write the vector ``x`` at ``pointer[index]``."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        for n, register in enumerate(unpack(builder, values[2])):
            builder.store(register, vector_at(builder, values[0], values[1], n), align=4)

    return types.void(pointer, types.int64, x), generate


@intrinsic
def transpose_square(context: Any, target: Any, down: Any, source: Any, across: Any) -> Any:
    """Transpose LANES × LANES floats, whose rows are ``across`` apart, to rows ``down`` apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        def row(pointer: Any, stride: Any, index: int) -> Any:
            return vector_at(builder, pointer, builder.mul(stride, stride.type(index)))

        rows = [builder.load(row(values[2], values[3], i), align=4) for i in range(LANES)]
        half = LANES // 2
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        for _ in range(LANES.bit_length() - 1):
            rows = [
                shuffle(builder, rows[i], rows[i + half], order)
                for i in range(half)
                for order in (zipped[:LANES], zipped[LANES:])
            ]
        for i in range(LANES):
            builder.store(rows[i], row(values[0], values[1], i), align=4)

    return types.void(target, types.int64, source, types.int64), generate


def pointer_to(kind: Any) -> Any:
    """A function from an address to a pointer, which can be indexed."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda context, address: (types.CPointer(kind)(types.int64), generate))


floats, doubles = pointer_to(types.float32), pointer_to(types.float64)
ints, longs = pointer_to(types.int32), pointer_to(types.int64)


@intrinsic
def ahead(context: Any, pointer: Any, count: Any) -> Any:
    """The pointer that is ``count`` elements further on."""
    return pointer(pointer, types.int64), lambda _, builder, __, v: builder.gep(v[0], [v[1]])


@intrinsic
def swap_flush_bits(context: Any, bits: Any) -> Any:
    """Set how this thread treats denormals, which are slow on x86, and return the old bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        if not X86:
            return values[0]
        slot = cgutils.alloca_once(builder, INT)
        address = builder.bitcast(slot, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type])
        read, write = (
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}mxcsr")
            for name in ("st", "ld")
        )
        builder.call(read, [address])
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, INT(~FLUSH_BITS)), values[0]), slot)
        builder.call(write, [address])
        return builder.and_(old, INT(FLUSH_BITS))

    return types.int32(types.int32), generate
