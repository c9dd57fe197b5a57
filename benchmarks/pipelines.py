"""The image pipelines, each written once against a `Language` that TVM and Halide both provide.

A pipeline's size is that of its output. Unless it clamps, its input is larger by the halo.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np

Expr = Any
Image = Callable[[Expr, Expr], Expr]
"""Gives the value at a row and a column."""


class Size(NamedTuple):
    """An image's extent in pixels."""

    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.height}x{self.width}"

    def grown(self, rows: int, columns: int) -> Size:
        """Return this size with a halo added."""
        return Size(self.height + rows, self.width + columns)


class Language(Protocol):
    """What a pipeline needs beyond arithmetic operators. The last stage is the output."""

    def input(self, size: Size, dtype: str) -> Image:
        """Declare the input."""

    def stage(self, name: str, size: Size, value: Image, *, inline: bool = False) -> Image:
        """Define a stage.

        `inline` marks one that is pointwise or is read only pointwise. It is for the schedules
        written by hand; unscheduled TVM, our passes and the autoschedulers never see it.
        """

    def clamp_row(self, index: Expr, extent: int) -> Expr:
        """Return the nearest row that exists."""

    def clamp_column(self, index: Expr, extent: int) -> Expr:
        """Return the nearest column that exists."""

    def cast(self, dtype: str, value: Expr) -> Expr:
        """Convert an expression or a Python number."""

    def minimum(self, one: Expr, other: Expr) -> Expr:
        """Return the lesser value."""

    def maximum(self, one: Expr, other: Expr) -> Expr:
        """Return the greater value."""

    def absolute(self, value: Expr) -> Expr:
        """Return the magnitude, in the same type."""


Pipeline = Callable[[Language, Size], None]


def _single(value: float) -> float:
    # Halide warns about constants that float32 cannot hold.
    return float(np.float32(value))


def _total(terms: Iterable[Expr]) -> Expr:
    return reduce(add, terms)


def _normalized(weights: Sequence[float]) -> list[float]:
    return [_single(weight / sum(weights)) for weight in weights]


def _filter_x(image: Image, weights: Sequence[float], stride: int = 1) -> Image:
    taps = list(enumerate(_normalized(weights)))
    return lambda y, x: _total(image(y, x * stride + k) * weight for k, weight in taps)


def _filter_y(image: Image, weights: Sequence[float], stride: int = 1) -> Image:
    taps = list(enumerate(_normalized(weights)))
    return lambda y, x: _total(image(y * stride + k, x) * weight for k, weight in taps)


def _window(image: Image, y: Expr, x: Expr, rows: int, columns: int) -> list[Expr]:
    return [image(y + i, x + j) for i in range(rows) for j in range(columns)]


def _sobel(image: Image, two: Expr) -> tuple[Image, Image]:
    def along_x(y: Expr, x: Expr) -> Expr:
        top, middle, bottom = (image(y + k, x + 2) - image(y + k, x) for k in range(3))
        return top + middle * two + bottom

    def along_y(y: Expr, x: Expr) -> Expr:
        left, middle, right = (image(y + 2, x + k) - image(y, x + k) for k in range(3))
        return left + middle * two + right

    return along_x, along_y


def blur(language: Language, size: Size) -> None:
    """Define a separable 3x3 box blur."""
    third = _single(1 / 3)
    image = language.input(size.grown(2, 2), "float32")
    blur_x = language.stage(
        "blur_x", size.grown(2, 0), lambda y, x: _total(_window(image, y, x, 1, 3)) * third
    )
    language.stage("blur_y", size, lambda y, x: _total(_window(blur_x, y, x, 3, 1)) * third)


def unsharp(language: Language, size: Size) -> None:
    """Define an unsharp mask over a separable 7-tap blur."""
    weights = [1, 6, 15, 20, 15, 6, 1]
    image = language.input(size.grown(6, 6), "float32")
    blur_x = language.stage("blur_x", size.grown(6, 0), _filter_x(image, weights))
    blur_y = language.stage("blur_y", size, _filter_y(blur_x, weights), inline=True)
    detail = language.stage(
        "detail", size, lambda y, x: image(y + 3, x + 3) - blur_y(y, x), inline=True
    )
    language.stage("sharp", size, lambda y, x: image(y + 3, x + 3) + detail(y, x) * 1.5)


def harris(language: Language, size: Size) -> None:
    """Define the Harris corner response of a grey image."""
    inner = size.grown(2, 2)
    along_x, along_y = _sobel(language.input(size.grown(4, 4), "float32"), 2.0)
    dx, dy = language.stage("dx", inner, along_x), language.stage("dy", inner, along_y)

    def summed_product(name: str, one: Image, other: Image) -> Image:
        product = language.stage(name, inner, lambda y, x: one(y, x) * other(y, x), inline=True)
        return language.stage(
            f"sum_{name}", size, lambda y, x: _total(_window(product, y, x, 3, 3)), inline=True
        )

    xx = summed_product("xx", dx, dx)
    yy = summed_product("yy", dy, dy)
    xy = summed_product("xy", dx, dy)
    determinant = language.stage(
        "determinant", size, lambda y, x: xx(y, x) * yy(y, x) - xy(y, x) * xy(y, x), inline=True
    )
    trace = language.stage("trace", size, lambda y, x: xx(y, x) + yy(y, x), inline=True)
    language.stage(
        "response", size, lambda y, x: determinant(y, x) - trace(y, x) * trace(y, x) * _single(0.04)
    )


def chain(language: Language, size: Size, stages: int = 8) -> None:
    """Define a chain of 3x3 stencils."""
    # All different, so that no compiler can factor the stencil and a shifted tap shows.
    weights = _normalized([1, 6, 2, 7, 40, 8, 3, 9, 4])

    def stencil(source: Image) -> Image:
        return lambda y, x: _total(
            tap * weight for tap, weight in zip(_window(source, y, x, 3, 3), weights, strict=True)
        )

    image = language.input(size.grown(2 * stages, 2 * stages), "float32")
    for index in range(stages):
        halo = 2 * (stages - 1 - index)
        image = language.stage(f"stencil_{index}", size.grown(halo, halo), stencil(image))


def gaussian(language: Language, size: Size) -> None:
    """Define a separable 5-tap Gaussian with clamped borders."""
    weights = [1, 4, 6, 4, 1]
    image = language.input(size, "float32")
    blur_x = language.stage(
        "blur_x",
        size,
        _filter_x(lambda y, x: image(y, language.clamp_column(x - 2, size.width)), weights),
    )
    language.stage(
        "blur_y",
        size,
        _filter_y(lambda y, x: blur_x(language.clamp_row(y - 2, size.height), x), weights),
    )


def morphology(language: Language, size: Size) -> None:
    """Define an opening and then a closing by a 3x3 square, as separable minima and maxima."""

    def extreme(source: Image, pick: Image, rows: int, columns: int) -> Image:
        return lambda y, x: reduce(pick, _window(source, y, x, rows, columns))

    picks = {"erode": language.minimum, "dilate": language.maximum}
    size = size.grown(8, 8)
    image = language.input(size, "float32")
    for index, step in enumerate(["erode", "dilate", "dilate", "erode"]):
        for axis, rows, columns in [("x", 1, 3), ("y", 3, 1)]:
            size = size.grown(1 - rows, 1 - columns)
            value = extreme(image, picks[step], rows, columns)
            image = language.stage(f"{step}_{index}_{axis}", size, value)


def pyramid(language: Language, size: Size) -> None:
    """Define two 4-tap halvings followed by two bilinear doublings."""
    weights = [1, 3, 3, 1]

    def blend(index: Expr, low: Expr, high: Expr) -> Expr:
        return low + (high - low) * (language.cast("float32", index % 2) * 0.5 + 0.25)

    def halve(source: Image, fine: Size, coarse: Size, level: int) -> Image:
        short = Size(coarse.height, fine.width)
        rows = language.stage(f"down_{level}_y", short, _filter_y(source, weights, stride=2))
        return language.stage(f"down_{level}_x", coarse, _filter_x(rows, weights, stride=2))

    def double(source: Image, coarse: Size, fine: Size, level: int) -> Image:
        wide = language.stage(
            f"up_{level}_x",
            Size(coarse.height, fine.width),
            lambda y, x: blend(x, source(y, x // 2), source(y, x // 2 + 1)),
        )
        return language.stage(
            f"up_{level}_y", fine, lambda y, x: blend(y, wide(y // 2, x), wide(y // 2 + 1, x))
        )

    rising = Size(*((extent - 1) // 2 + 2 for extent in size))
    top = Size(*((extent - 1) // 2 + 2 for extent in rising))
    falling = Size(*(2 * extent + 2 for extent in top))
    base = Size(*(2 * extent + 2 for extent in falling))
    image = halve(halve(language.input(base, "float32"), base, falling, 1), falling, top, 2)
    double(double(image, top, rising, 1), rising, size, 0)


def edges(language: Language, size: Size) -> None:
    """Define an integer edge detector on uint8: binomial blur, Sobel, saturated magnitude."""
    cast = language.cast
    two, eight, sixteen, white = (cast("int16", number) for number in (2, 8, 16, 255))

    def widened(source: Image) -> Image:
        return lambda y, x: cast("int16", source(y, x))

    def binomial(taps: list[Expr]) -> Expr:
        return taps[0] + taps[1] * two + taps[2]

    image = widened(language.input(size.grown(4, 4), "uint8"))
    blur_x = language.stage(
        "blur_x", size.grown(4, 2), lambda y, x: binomial(_window(image, y, x, 1, 3))
    )
    smooth = language.stage(
        "smooth",
        size.grown(2, 2),
        lambda y, x: cast("uint8", (binomial(_window(blur_x, y, x, 3, 1)) + eight) // sixteen),
    )
    along_x, along_y = _sobel(widened(smooth), two)
    dx = language.stage("dx", size, along_x, inline=True)
    dy = language.stage("dy", size, along_y, inline=True)
    magnitude = language.stage(
        "magnitude",
        size,
        lambda y, x: language.absolute(dx(y, x)) + language.absolute(dy(y, x)),
        inline=True,
    )
    language.stage(
        "edges", size, lambda y, x: cast("uint8", language.minimum(magnitude(y, x), white))
    )


PIPELINES: dict[str, Pipeline] = {
    "blur": blur,
    "unsharp": unsharp,
    "harris": harris,
    "chain": chain,
    "gaussian": gaussian,
    "morphology": morphology,
    "pyramid": pyramid,
    "edges": edges,
}
