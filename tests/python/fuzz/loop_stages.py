"""Random stages that only loops can say: recurrences, updates in place, and scatters."""

import math

from formula_ops import clamped, combiner, converted, identity, put, read

# NumPy takes the steps of a scatter one by one.
_MOST_STEPS = 700


class LoopStages:
    """A part of `Pipeline`. A body gives its stores as (node, place, value), and maybe a guard."""

    def _target(self, source):
        """A buffer with values to change: a copy of `source`, an argument, or `source` itself."""
        how = self._pick("copy", "copy", "argument", "itself")
        if how == "argument":
            return self._input(lambda ops: ops.shape(source), source.dtype)
        return source if how == "itself" else self._copy(source)

    def _copy(self, source):
        return self._compute(source, lambda ops, at: ops.load(source, at))

    def recurrence(self, source):
        """Along any axis and either way, after a first slice or over earlier values."""
        axis, falls = self._pick(*range(len(self.layout)), *self.spatial), self._pick(False, True)
        reach = min(self._pick(1, 1, 1, 2), self._least(source, axis))
        how, start = self._pick("add", "sub", "max", "decay"), self._pick("before", "edge", "guard")
        side = self._pick(None, None, None, *(a for a in self.spatial if a != axis))
        target = self._target(source) if start == "before" else self._buffer(source)
        skipped = reach * (start != "guard")

        def place(ops, at, skip):
            i = at[axis] + skip
            return put(at, {axis: ops.shape(source)[axis] - 1 - i if falls else i})

        def edge(ops, at):
            return [(target, place(ops, at, 0), ops.load(source, place(ops, at, 0)))]

        def rest(ops, at):
            here, there = place(ops, at, skipped), place(ops, at, skipped - reach)
            if side is not None:
                there[side] = ops.maximum(there[side] - 1, 0)
            old, new = ops.load(target, there), ops.load(source, here)
            if how == "decay" and "int" in source.dtype:
                value = old // ops.const(3, source.dtype) + new
            else:
                value = {"add": old + new, "max": ops.maximum(old, new)}.get(how, new - old)
            return [
                (target, here, ops.where(at[axis] < reach, new, value) if not skipped else value)
            ]

        def extents(size):
            return lambda ops: put(ops.shape(source), {axis: size(ops.shape(source)[axis])})

        if start == "edge":
            self._nest(extents(lambda n: reach), edge)
        self._nest(extents(lambda n: n - skipped), rest, [axis])
        if start == "edge" and side is None and self._pick(False, True):
            self._share_loops(axis)
        return target

    def passes(self, source):
        """A copy is swept in place a few times, each time looking one or two elements back."""
        target, axis = self._copy(source), self._pick(*self.spatial, self.spatial[-1])
        for sweep in range(self._pick(1, 2, 2, 3)):
            reach = min(self._pick(1, 1, 2), self._least(source, axis) - 1)
            falls = self._pick(sweep % 2, sweep % 2, 1 - sweep % 2)
            how = self._pick("sum", "sub", "min", "max", "select", "branch")

            def body(ops, at, reach=reach, falls=falls, how=how, target=target):
                def behind(distance):
                    i = at[axis] + reach - distance
                    return put(at, {axis: ops.shape(source)[axis] - 1 - i if falls else i})

                own, near, far = (ops.load(target, behind(n)) for n in (0, min(reach, 1), reach))
                if how in ("select", "branch"):
                    choose = ops.select if how == "select" else ops.where
                    value = choose(own < near, far - own, own)
                else:
                    value = own - far if how == "sub" else combiner(ops, how)(far, own)
                return [(target, behind(0), value)]

            def extents(ops, reach=reach):
                return put(ops.shape(source), {axis: ops.shape(source)[axis] - reach})

            self._nest(extents, body, [axis])
            target = self._tamed(target)
        return self.transpose(target) if self._pick(False, True) else target

    def filtered_patch(self, source):
        """Part of an argument gets new values, and a stencil reads those and the old ones."""
        argument = self._input(lambda ops: ops.shape(source), source.dtype)
        return self.window(self._tamed(self.overwrite(source, argument)))

    def overwrite(self, source, target=None):
        """Part of a buffer gets new values, perhaps from its old ones, perhaps under a test."""
        target, axes = target or self._target(source), self._some_axes()
        cut = {a: min(self._pick(0, 1, 2, 2, 5), self._least(source, a) - 1) for a in axes}
        start = {axis: self._pick(0, n, n // 2) for axis, n in cut.items()}
        how = self._pick("new", "new", "add", "tested", "alternate")

        def body(ops, at):
            at = put(at, {axis: at[axis] + start[axis] for axis in axes})
            value = ops.load(source, at)
            if target is not source:
                value = value + read(
                    ops, source, put(at, {axes[0]: at[axes[0]] + 2}), axes, "clamp"
                )
            if how == "add" or target is source:
                value = value + ops.load(target, at)
            guards = {"tested": value > ops.load(target, at), "alternate": at[axes[0]] % 2 < 1}
            return [(target, at, value, guards.get(how))]

        self._nest(lambda ops: [n - cut.get(a, 0) for a, n in enumerate(ops.shape(source))], body)
        return target

    def fill_edges(self, source):
        """The first or the last slice is made from the slice beside it, or from the far end."""
        axis = self._pick(*self.spatial)
        if self._least(source, axis) < 3:
            return self.overwrite(source)
        is_new, ends = self._pick(False, True), self._pick([0], [-1], [0, -1], [-1, 0])
        target, wraps = (
            self._buffer(source) if is_new else self._target(source),
            self._pick(0, 0, 1),
        )

        def extents(size):
            return lambda ops: put(ops.shape(source), {axis: size(ops.shape(source)[axis])})

        def interior(ops, at):
            at = put(at, {axis: at[axis] + (0 in ends)})
            return [(target, at, ops.load(source, at))]

        if is_new:
            self._nest(extents(lambda n: n - len(ends)), interior)
        for end in ends:

            def edge(ops, at, end=end):
                last = ops.shape(source)[axis] - 1
                here, there = (last if end else 0), (last - 1 if bool(end) != wraps else 1)
                value = ops.load(target, put(at, {axis: there}))
                if not is_new:
                    value = value + ops.load(target, put(at, {axis: here}))
                return [(target, put(at, {axis: here}), value)]

            self._nest(extents(lambda n: 1), edge)
        return target

    def scatter(self, source):
        """Data picks the place on one axis. The others are kept, pooled or dropped."""
        rank, bins = len(self.layout), self._pick(3, 8, 20)
        binned, how = self._pick(*range(rank)), self._pick("add", "add", "count", "last", "max")
        fates = [self._pick(1, 1, 2, 4, None) for _ in range(rank)]
        serial = [a for a in range(rank) if a == binned or fates[a] != 1]
        if math.prod(source.arrays[-1].shape[a] for a in serial) > _MOST_STEPS:
            return self.recurrence(source)
        is_guarded, offset = self._pick(False, True), self._pick(0, 1)

        def resize(shape):
            pooled = {a: (shape[a] - 1 + offset) // n + 1 if n else 1 for a, n in enumerate(fates)}
            return pooled | {binned: bins}

        if self._pick(False, False, True):
            target = self._input(
                lambda ops: put(ops.shape(source), resize(ops.shape(source))), source.dtype
            )
        else:
            target = self._compute(source, lambda ops, at: ops.const(0, source.dtype), resize)

        def body(ops, at):
            value = ops.load(source, at)
            index = converted(ops, value, source.dtype, self.index)
            guard = ops.all(index >= 0, index < bins) if is_guarded else None
            place = [(i + offset) // n if n else 0 for i, n in zip(at, fates, strict=True)]
            place[binned] = index if is_guarded else clamped(ops, index, 0, bins - 1)
            old, one = ops.load(target, place), ops.const(1, source.dtype)
            new = {"add": old + value, "count": old + one, "max": ops.maximum(old, value)}
            return [(target, place, new.get(how, value), guard)]

        self._nest(lambda ops: ops.shape(source), body, serial)
        return target

    def argmin(self, source):
        """The least of a window, and where it is: one loop with two results."""
        axis, taps = self._pick(*range(len(self.layout))), self._pick(2, 3, 5, 40)
        least, where = self._buffer(source), self._buffer(source, "int32")

        def body(ops, point):
            *at, k = point
            tap = read(ops, source, put(at, {axis: at[axis] + k - 1}), [axis], "clamp")
            old = ops.load(least, at)
            found = ops.select(tap < old, ops.cast(k, "int32"), ops.load(where, at))
            return [(where, at, found), (least, at, combiner(ops, "min")(tap, old))]

        def start(ops, at):
            return [
                (where, at, ops.const(-1, "int32")),
                (least, at, identity(ops, "min", least.dtype)),
            ]

        self._nest(lambda ops: ops.shape(source), start)
        self._nest(lambda ops: [*ops.shape(source), taps], body, [len(self.layout)])
        self._share_loops(len(self.layout))
        self.wanted += [least] * self._pick(0, 1)
        return where
