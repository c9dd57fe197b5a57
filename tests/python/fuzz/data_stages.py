"""Random stages in which data decides: gathers, truth values, scalars and real operators."""

import numpy as np
from formula_ops import Node, clamped, converted, put, read
from tvm import topi

# An index that is this far out stops the process if it is ever used.
_FAR = 1 << 24


class DataStages:
    """A part of `Pipeline`."""

    def _whole_number(self, ops, node, at):
        value = ops.load(node, at)
        if node.dtype == "uint32" and not self.case.as_loops:
            # `te` takes its cast for never negative, and would drop the clamp of an index.
            value = value & ops.const(2**31 - 1, "uint32")
        return ops.cast(converted(ops, value, node.dtype, "int32"), self.index)

    def _picked(self, ops, how, index, size, element, otherwise):
        """`element` of `index`, which `how` keeps below `size`."""
        if how == "guard":
            far = ops.select(index >= size, index % 8 * _FAR + size, index)
            return ops.where(ops.all(far >= 0, far < size), element(far), otherwise)
        return element(clamped(ops, index, 0, size - 1) if how == "clamp" else index % size)

    def lookup(self, source):
        """A table, perhaps with a stage for the index before it."""
        size, how = self._pick(2, 5, 16, 17, 33, 70, 256), self._pick("clamp", "wrap", "guard")
        table = self._input(lambda ops: [size], source.dtype)
        if self._pick(False, False, True):
            given = table
            table = self._compute(given, lambda ops, at: ops.load(given, [size - 1 - at[0]]))
        places = source
        if how != "guard" and self._pick(False, True):
            narrow, kept, how = self._pick("uint8", "int16", "int32"), how, "as it is"

            def place(ops, at):
                index = self._whole_number(ops, source, at)
                return self._picked(ops, kept, index, size, lambda i: ops.cast(i, narrow), None)

            places = self._compute(source, place)

        def formula(ops, at):
            index = self._whole_number(ops, places, at)
            if how == "as it is":
                return ops.load(table, [index])
            plain = ops.load(source, at)
            return self._picked(ops, how, index, size, lambda i: ops.load(table, [i]), plain)

        return self._compute(source, formula)

    def curve(self, source):
        """A small table of wide entries, each of which is worked on before it is stored."""
        size, dtype = self._pick(2, 3, 7, 20), self._pick("int32", "float32", "int16")
        table, narrow = self._input(lambda ops: [size], dtype), self._pick("uint8", "int16")
        how, mixes = self._pick("clamp", "wrap", "guard"), self._pick(False, False, True)

        def formula(ops, at):
            def entry(i):
                value = ops.load(table, [i]) * ops.const(3, dtype) + ops.const(1, dtype)
                return converted(ops, value, dtype, narrow)

            plain = converted(ops, ops.load(source, at), source.dtype, narrow)
            found = self._picked(ops, how, self._whole_number(ops, source, at), size, entry, plain)
            return found + plain if mixes else found

        return self._compute(source, formula)

    def through_border(self, source):
        """A padded window gives a tensor a border, which a resampling or a gather reads too."""
        inner, axes = self.pointwise(source), self.spatial[-2:]
        border, reach = self._pick("zero", "zero", "fill", "clamp"), self._pick(1, 2)

        def window(ops, at):
            def tap(*steps):
                moved = {a: at[a] + k - reach for a, k in zip(axes, steps, strict=True)}
                return read(ops, inner, put(at, moved), axes, border)

            return ops.reduce("sum", [2 * reach + 1] * len(axes), tap)

        self.wanted.append(self._compute(inner, window))
        return self._pick(self.warp, self.resize, self.upsample, self.resampling_filter)(inner)

    def resampling_filter(self, source):
        """A reduction whose taps start at a fraction of the place, and run past the edges."""
        axis, border = self._pick(*self.spatial), self._pick("zero", "zero", "fill", "clamp")
        (up, down), taps = self._pick((2, 1), (3, 2), (5, 8), (101, 67)), self._pick(2, 4)

        def formula(ops, at):
            def tap(k):
                return read(
                    ops, source, put(at, {axis: at[axis] * down // up + k - 1}), [axis], border
                )

            return ops.reduce("sum", [taps], tap)

        return self._compute(source, formula, lambda s: {axis: (s[axis] * up - 1) // down + 1})

    def long_filter(self, source):
        """More weights than registers, along the last axis of space."""
        axis, border = self.spatial[-1], self._pick("zero", "clamp")
        taps, hop = self._pick(16, 19), self._pick(1, 1, 2)
        if source.dtype in ("float16", "bfloat16"):
            return self.resampling_filter(source)
        weights = self._input(lambda ops: [taps], source.dtype)

        def formula(ops, at):
            def product(k):
                place = put(at, {axis: at[axis] * hop - k})
                return ops.load(weights, [k]) * read(ops, source, place, [axis], border)

            return ops.reduce("sum", [taps], product)

        return self._compute(source, formula, lambda s: {axis: (s[axis] - 1) // hop + 1})

    def float_lookup(self, source):
        """A table whose index is a float, which only a test keeps from being NaN."""
        floats = self._input(lambda ops: ops.shape(source), "float32")
        table = self._input(lambda ops: [self._least(source, -1) + 70], source.dtype)

        def formula(ops, at):
            x, low, high = ops.load(floats, at), *(ops.const(n, "float32") for n in (1, 60))
            index = ops.cast(ops.minimum(high, ops.maximum(low, x * high)), "int32")
            return ops.where(x >= low, ops.load(table, [index]), ops.load(source, at))

        return self._compute(source, formula)

    def level(self, source):
        """Data picks a place along any axis, such as a level of a pyramid."""
        axis, other = self._pick(*range(len(self.layout))), self._pick(*self.nodes)
        how = self._pick("clamp", "wrap", "guard")

        def formula(ops, at):
            index = converted(ops, self._like(ops, other, source, at), source.dtype, self.index)
            size, plain = ops.shape(source)[axis], ops.load(source, at)
            return self._picked(
                ops, how, index, size, lambda i: ops.load(source, put(at, {axis: i})), plain
            )

        return self._compute(source, formula)

    def warp(self, source):
        """Each element comes from a few rows or columns away."""
        axes, border = self._some_axes(), self._pick("clamp", "clamp", "zero")
        low, high = self._pick((-1, 1), (-2, 3), (0, 2), (-3, -1))
        dtype, rounds = self._pick("float32", "int32", "int8"), self._pick(False, True)
        flow = self._input(lambda ops: ops.shape(source), dtype)

        def formula(ops, at):
            shift = clamped(ops, ops.load(flow, at), *(ops.const(n, dtype) for n in (low, high)))

            def moved(i):
                if dtype != "float32":
                    return i + ops.cast(shift, self.index)
                place = ops.cast(i, dtype) + shift * ops.const(0.75, dtype)
                return ops.cast(ops.floor(place) if rounds else place, self.index)

            return read(ops, source, put(at, {a: moved(at[a]) for a in axes}), axes, border)

        return self._compute(source, formula)

    def resize(self, source):
        """Any ratio, from float or integer coordinates."""
        axes, border = self._some_axes(), self._pick("clamp", "clamp", "zero")
        up, down = self._pick((1001, 1536), (9, 7), (5, 11), (101, 67), (3, 4), (8, 1))
        up = down if source.arrays[0].size * (up / down) ** len(axes) > 10_000 else up
        how, taps = self._pick("centres", "corners", "integers"), self._pick((0,), (0, 1), (-1, 2))

        def formula(ops, at):
            def moved(i):
                if how == "integers":
                    return i * down // up
                half = ops.const(0.5 * (how == "centres"), "float32")
                place = (ops.cast(i, "float32") + half) * ops.const(down / up, "float32")
                return ops.cast(ops.floor(place), self.index)

            places = (put(at, {a: moved(at[a]) + tap for a in axes}) for tap in taps)
            first, *others = (read(ops, source, place, axes, border) for place in places)
            return sum(others, first)

        return self._compute(
            source, formula, lambda s: {a: (s[a] * up - 1) // down + 1 for a in axes}
        )

    def mosaic(self, source):
        """The formula alternates with the row and the column."""
        axes, periods = self.spatial[-2:], (self._pick(2, 2, 3), self._pick(2, 2, 3, 4))

        def formula(ops, at):
            row, column = (at[axes[i]] % periods[i] < 1 for i in (0, -1))
            near = (put(at, {axes[i]: at[axes[i]] + d}) for i, d in ((0, 1), (-1, -1)))
            below, left = (read(ops, source, place, axes, "clamp") for place in near)
            own = ops.load(source, at)
            return ops.where(
                row, ops.where(column, own, left), ops.where(column, below, own + left)
            )

        return self._compute(source, formula)

    def logic(self, source):
        """A comparison, a stage of truth values, and a choice."""
        other = self._pick(source, *self.nodes)
        relation = self._pick("lt", "le", "gt", "ge", "eq", "ne")
        how, flags = self._pick("not", "not", "all", "any"), None

        def tested(ops, at):
            return ops.compare(relation, ops.load(source, at), self._like(ops, other, source, at))

        test = self._compute(source, tested)
        if how != "not":
            flags = self._input(lambda ops: ops.shape(source), "bool")

        def joined(ops, at):
            negated = ops.negate(ops.load(test, at))
            return getattr(ops, how)(negated, ops.load(flags, at)) if flags else negated

        mask = self._compute(source, joined)
        self.wanted += [mask] * self._pick(0, 0, 1)

        def chosen(ops, at):
            return ops.select(ops.load(mask, at), ops.const(3, source.dtype), ops.load(source, at))

        return self._compute(source, chosen)

    def twice(self, source):
        """Two operands that inlining makes one, or terms that it would let cancel."""
        how = self._pick("sub", "mul", "same", "cancel", "zero", "negate")

        def first(ops, at):
            a, zero = ops.load(source, at), ops.const(0, source.dtype)
            return {"cancel": a + a, "zero": zero, "negate": zero - a}.get(how, a)

        copy = self._compute(source, first)

        def formula(ops, at):
            a, b = ops.load(copy, at), ops.load(source, at)
            if how == "same":
                return ops.cast(ops.all(a >= b, a <= b), source.dtype)
            return a * b if how in ("mul", "zero") else a + b if how == "negate" else a - b

        return self._compute(source, formula)

    def scalar(self, source):
        """Scalar parameters, 0-d tensors, and 64-bit arithmetic on counters."""
        how, axis = self._pick("0-d", "wide", "divide", "hash", "plain"), self._pick(*self.spatial)
        if how == "0-d":
            given = self._input(lambda ops: [], source.dtype)
            given = self._pick(given, self._compute(given, lambda ops, at: ops.load(given, [])))
        elif how == "divide":
            given, divisor = self._scalar("int32", 77), self._scalar("int32", self._pick(0, 0, 5))
        elif how == "plain":
            given = self._scalar(self._pick("float32", "int32"), self._pick(-2, 0, 3))
        else:
            given = self._scalar("int64", 1_700_000_000_123)

        def formula(ops, at):
            if how == "0-d":
                return ops.maximum(ops.load(source, at), ops.load(given, []))
            value = ops.scalar(given)
            if how == "divide":
                value = ops.where(ops.scalar(divisor) > 0, value // ops.scalar(divisor), value)
            elif how == "hash":
                value = (ops.cast(at[axis], "int64") * 1103515245 + ops.cast(at[-1], "int64")) >> 29
            elif how == "wide":
                value = (value + ops.cast(at[axis], "int64")) // 1000
            small = converted(ops, value, given.dtype, source.dtype)
            return ops.load(source, at) + small

        return self._compute(source, formula)

    def limit(self, source):
        """A scalar parameter limits a counter. The ends of its type mean "all" and "none"."""
        dtype, axis = self._pick("int32", "int64", "int64"), self._pick(*self.spatial)
        ends = np.iinfo(dtype)
        given = self._scalar(dtype, self._pick(3, ends.max, ends.max - 1, ends.min, ends.min + 1))
        how, relation = self._pick("where", "select", "index"), self._pick("lt", "le", "gt", "ge")

        def formula(ops, at):
            counter, limit = ops.cast(at[axis], dtype), ops.scalar(given)
            if how == "index":
                place = ops.maximum(ops.minimum(counter, limit), ops.const(0, dtype))
                return ops.load(source, put(at, {axis: ops.cast(place, self.index)}))
            choose = ops.where if how == "where" else ops.select
            test = ops.compare(relation, counter, limit)
            return choose(test, ops.load(source, at), ops.const(1, source.dtype))

        return self._compute(source, formula)

    def operator(self, source):
        """One of TOPI's own operators."""
        if self.tir.as_loops or len(self.runs) > 1:
            return self.mosaic(source)
        rank, axis = len(self.layout), self._pick(*self.spatial)
        one = [int(i == axis and self._least(source, i) > 1) for i in range(rank)]
        around = [(n, n) for n in one]
        step = tuple(slice(None, None, 1 + n) for n in one)
        ends = list(source.arrays[0].shape)
        make, expected = self._pick(
            (topi.nn.relu, lambda a: np.where(a > 0, a, np.zeros_like(a))),
            (lambda t: topi.subtract(t, topi.flip(t, axis)), lambda a: a - np.flip(a, axis)),
            (lambda t: topi.multiply(t, t), lambda a: a * a),
            (lambda t: topi.flip(t, axis), lambda a: np.flip(a, axis)),
            (lambda t: topi.repeat(t, 2, axis), lambda a: np.repeat(a, 2, axis)),
            (lambda t: topi.concatenate([t, t], axis), lambda a: np.concatenate([a, a], axis)),
            (lambda t: topi.nn.pad(t, one, one), lambda a: np.pad(a, around)),
            (
                lambda t: topi.nn.mirror_pad(t, one, one, "REFLECT"),
                lambda a: np.pad(a, around, "reflect"),
            ),
            (
                lambda t: topi.strided_slice(t, [0] * rank, ends, [1 + n for n in one]),
                lambda a: a[step],
            ),
            (lambda t: topi.reshape(t, ends[::-1]), lambda a: a.reshape(ends[::-1])),
            (lambda t: topi.transpose(t), lambda a: a.T),
            (
                lambda t: topi.where(
                    topi.logical_not(topi.greater(t, topi.flip(t, axis))), t, topi.add(t, t)
                ),
                lambda a: np.where(~(a > np.flip(a, axis)), a, a + a),
            ),
            (
                lambda t: topi.argmax(
                    topi.cast(topi.greater(t, topi.flip(t, axis)), "int32"), axis, True
                ),
                lambda a: np.argmax(a > np.flip(a, axis), axis, keepdims=True).astype("int32"),
            ),
        )
        self.tir.read.add(source)
        tensor = make(source.tensor)
        return Node(tensor, [np.array(expected(source.arrays[0]), str(tensor.dtype), order="C")])
