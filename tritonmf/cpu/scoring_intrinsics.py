"""The two inner loops of `scoring_kernels.py`, written for LLVM: an exact product, and the integer screen.

A panel is [factors / 4, 16 items, 4] bytes, each 128 above its value, and a query is [factors / 4] words of
four signed bytes. With VNNI, one instruction so advances 16 scores by four factors.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tritonmf.cpu.signatures import has_feature
from tritonmf.cpu.simd import LANES, intrinsic

GROUP = 6  # queries that are screened together
SPAN = 4 * LANES  # items that are screened together, one for each bit of a mask

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _vector(element: Any, lanes: int = LANES) -> Any:
    return ir.VectorType(ir.IntType(element) if isinstance(element, int) else element, lanes)


class _Code:
    """LLVM's builder, with the arrays among an intrinsic's arguments as pointers."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def address(self, data: Any, *offsets: Any) -> Any:
        for offset in offsets:
            data = self.builder.gep(data, [_INT64(offset) if isinstance(offset, int) else offset])
        return data

    def pointer(self, kind: Any, data: Any, *offsets: Any) -> Any:
        return self.builder.bitcast(self.address(data, *offsets), kind.as_pointer())

    def load(self, kind: Any, data: Any, *offsets: Any) -> Any:
        return self.builder.load(self.pointer(kind, data, *offsets), align=1)

    def pick(self, lanes: Any, left: Any, right: Any = None) -> Any:
        chosen = _vector(32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(left, left if right is None else right, chosen)

    def spread(self, number: Any) -> Any:
        return self.pick(
            [0] * LANES, self.builder.insert_element(_vector(number.type)(None), number, _INT32(0))
        )

    def call(self, name: str, result: Any, *values: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values, **options
        )


@intrinsic
def exact_product(typing: Any, left: Any, start: Any, right: Any, begin: Any, factors: Any) -> Any:
    """The inner product of so many float32 at two offsets, summed in float64."""

    def generate(*given: Any) -> Any:
        code, floats, doubles = _Code(*given), _vector(ir.FloatType()), _vector(ir.DoubleType())
        build, (left, start, right, begin, factors) = code.builder, code.arguments
        rows = code.address(left, start), code.address(right, begin)

        def added(total: Any, parts: list[Any]) -> Any:
            return code.call(
                "llvm.fmuladd.v16f64", doubles, *(build.fpext(part, doubles) for part in parts), total
            )

        whole = build.and_(factors, _INT64(-LANES))
        rest = code.spread(build.trunc(build.sub(factors, whole), _INT32))
        inside = build.icmp_signed("<", _vector(32)(list(range(LANES))), rest)
        tails = [
            code.call(
                "llvm.masked.load.v16f32.p0",
                floats,
                code.pointer(floats, row, whole),
                _INT32(4),
                inside,
                floats(None),
            )
            for row in rows
        ]
        total = cgutils.alloca_once(build, doubles)
        build.store(added(doubles(None), tails), total)
        with cgutils.for_range_slice(build, _INT64(0), whole, _INT64(LANES)) as (k, _):
            build.store(added(build.load(total), [code.load(floats, row, k) for row in rows]), total)
        zero, name = ir.DoubleType()(0), "llvm.vector.reduce.fadd.v16f64"
        return code.call(name, zero.type, zero, build.load(total), fastmath=["reassoc", "nsz"])

    return types.float64(left, types.int64, right, types.int64, types.int64), generate


@intrinsic
def query_limit(typing: Any) -> Any:
    """The largest byte of a query. Without VNNI, two products must fit in 16 bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _INT64(127 if has_feature(context, "avx512vnni") or has_feature(context, "avxvnni") else 63)

    return types.int64(), generate


def _add_products(code: _Code, total: Any, items: Any, query: Any) -> Any:
    """To each lane, add the products of its four unsigned bytes of `items` and signed bytes of `query`."""
    build, half = code.builder, _vector(32, LANES // 2)
    if has_feature(code.context, "avx512vnni"):
        return code.call("llvm.x86.avx512.vpdpbusd.512", total.type, total, items, query)
    if not has_feature(code.context, "avx2"):
        words = _vector(16, 2 * LANES)
        (y, x), eight = (build.bitcast(each, words) for each in (items, query)), words([8] * 2 * LANES)
        low = build.mul(build.and_(y, words([255] * 2 * LANES)), build.ashr(build.shl(x, eight), eight))
        pairs = build.bitcast(
            build.add(low, build.mul(build.lshr(y, eight), build.ashr(x, eight))), total.type
        )
        sixteen = total.type([16] * LANES)
        both = build.add(build.ashr(build.shl(pairs, sixteen), sixteen), build.ashr(pairs, sixteen))
        return build.add(total, both)

    def of_half(first: int) -> Any:
        sums, y, x = (code.pick(range(first, first + LANES // 2), each) for each in (total, items, query))
        if has_feature(code.context, "avxvnni"):
            return code.call("llvm.x86.avx512.vpdpbusd.256", half, sums, y, x)
        y, x = (build.bitcast(each, _vector(8, 2 * LANES)) for each in (y, x))
        pairs = code.call("llvm.x86.avx2.pmadd.ub.sw", _vector(16), y, x)
        return build.add(sums, code.call("llvm.x86.avx2.pmadd.wd", half, pairs, _vector(16)([1] * LANES)))

    return code.pick(range(LANES), of_half(0), of_half(LANES // 2))


def _screen_of(count: int) -> Any:
    """Screen the span of items from `start` for `count` queries, whose numbers are at `active[first]`.

    `queries` has a row for each: its words, −128 times the sum of its bytes, and the bits of its scale.
    `terms` has the 16 scales and 16 biases of each panel. The scores go to `rough` [count, SPAN], and `near`
    [count] gets a bit for each that reaches the query's `cutoffs[first + slot]`.
    """

    def generate(*given: Any) -> None:
        code, words, floats = _Code(*given), _vector(32), _vector(ir.FloatType())
        panels, terms, start, depth, queries, active, cutoffs, first, rough, near = code.arguments
        build = code.builder
        numbers = [code.load(_INT64, active, first, slot) for slot in range(count)]
        rows = [code.address(queries, build.mul(number, build.add(depth, _INT64(2)))) for number in numbers]
        masks = [_INT64(0)] * count

        def finish(slot: int, lane: int, total: Any) -> None:
            scales, biases = (code.load(floats, terms, start, start, 2 * lane + skip) for skip in (0, LANES))
            scale = code.spread(code.load(ir.FloatType(), rows[slot], depth, 1))
            scaled = build.fmul(build.sitofp(total, floats), scales)
            scores = code.call("llvm.fmuladd.v16f32", floats, scaled, scale, biases)
            build.store(scores, code.pointer(floats, rough, slot * SPAN + lane), align=4)
            cutoff = code.spread(code.load(ir.FloatType(), cutoffs, first, slot))
            bits = build.bitcast(build.fcmp_unordered(">=", scores, cutoff), ir.IntType(LANES))
            masks[slot] = build.or_(masks[slot], build.shl(build.zext(bits, _INT64), _INT64(lane)))

        def tile(slots: range, lanes: range) -> None:
            sums = {(slot, lane): cgutils.alloca_once(build, words) for slot in slots for lane in lanes}
            for (slot, _), total in sums.items():
                build.store(code.spread(code.load(_INT32, rows[slot], depth)), total)
            begins = {lane: build.mul(build.add(start, _INT64(lane)), depth) for lane in lanes}
            with cgutils.for_range(build, depth) as loop:
                step = build.mul(loop.index, _INT64(LANES))
                items = {lane: code.load(words, panels, begins[lane], step) for lane in lanes}
                for (slot, lane), total in sums.items():
                    query = code.spread(code.load(_INT32, rows[slot], loop.index))
                    build.store(_add_products(code, build.load(total), items[lane], query), total)
            for (slot, lane), total in sums.items():
                finish(slot, lane, build.load(total))

        # A tile's sums fill most of the registers: 32 of 16 lanes, or as few as 16 of 8.
        roomy = has_feature(code.context, "avx512vnni")
        height, width = (count, SPAN) if roomy or count == 1 else (count // 2, LANES)
        for slot in range(0, count, height):
            for lane in range(0, SPAN, width):
                tile(range(slot, slot + height), range(lane, lane + width, LANES))
        for slot, mask in enumerate(masks):
            build.store(mask, code.address(near, slot))

    @intrinsic
    def screen(
        typing: Any, panels: Any, terms: Any, start: Any, depth: Any, queries: Any,
        active: Any, cutoffs: Any, first: Any, rough: Any, near: Any,
    ) -> Any:  # fmt: skip
        whole = types.int64
        return types.void(panels, terms, whole, whole, queries, active, cutoffs, whole, rough, near), generate

    return screen


screen_one, screen_group = _screen_of(1), _screen_of(GROUP)
