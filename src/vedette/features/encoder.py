"""Rows to vectors. Numbers come first, then one block a categorical column.

By default a number is log-scaled, which tames heavy tails, and then mapped so that training spans 0 to 1. Nothing is
clipped: a value beyond training lands beyond 1, which is what novelty needs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from typing import Self

import numpy as np
import polars as pl

from vedette.connections import column_name, filled
from vedette.errors import UsageError, VedetteError
from vedette.features.traffic import Feature
from vedette.kernels.jit import kernel

OPTIONS = {
    "scaling": ("log", "minmax", "none", "unit", "thousandth"),  # "unit" gives each row length 1
    "categories": ("one-hot", "codes", "integers"),  # "codes" are scaled as the numbers are, and "integers" are not
}
MAX_CATEGORIES = 128  # a column's rarer values share the slot of unseen ones
BLOCK = 2048
_TILE = 64  # rows, whose vectors fit in the nearest cache
_MAX_VALUE = 1e15  # squares and their sums must stay finite in float32


@dataclass
class Encoder:
    """Plain lists throughout, so that it is stored as JSON."""

    numbers: list[str]
    units: list[float]  # a number becomes (f(value / unit) - low) * gain, where f is a signed log(1 + x) or nothing
    lows: list[float]
    gains: list[float]
    medians: list[float]  # stand in for empty cells
    vocabulary: dict[str, list[str]]
    heights: list[list[float]]  # each category's one-hot entry, or its code; last comes that of an unseen one
    scaling: str = "log"
    categories: str = "one-hot"

    @classmethod
    def fit(
        cls,
        rows: pl.DataFrame,
        *,
        features: dict[str, Feature] | None = None,
        scaling: str = "log",
        categories: str = "one-hot",
    ) -> Self:
        """Learn from training rows that hold feature columns only. Given `features`, their fixed weights are used."""
        for option, value in (("scaling", scaling), ("categories", categories)):
            if value not in OPTIONS[option]:
                raise UsageError(f"{option}={value!r} is not one of {', '.join(OPTIONS[option])}")
        numbers = [name for name, dtype in rows.schema.items() if dtype.is_numeric()]
        vocabulary = {name: _vocabulary(rows[name]) for name in rows.columns if name not in numbers}
        medians = [float(rows[name].median() or 0) for name in numbers]  # type: ignore[arg-type]
        units, lows, gains = [1.0] * len(numbers), [0.0] * len(numbers), [1.0] * len(numbers)
        if features and scaling == "log":
            units, gains = [features[name].unit for name in numbers], [features[name].weight for name in numbers]
        elif numbers and scaling in ("log", "minmax"):
            extremes = pl.concat([rows.select(numbers).min(), rows.select(numbers).max()])
            values = cls(numbers, units, lows, gains, medians, {}, [], scaling).transform(extremes)
            low, spread = values.min(axis=0), np.ptp(values, axis=0)
            lows, gains = low.tolist(), (1 / np.where(spread > 1e-12, spread, 1)).tolist()
        elif scaling == "thousandth":
            gains = [1e-3] * len(numbers)
        heights = []
        for name, known in vocabulary.items():
            if categories == "integers":
                heights.append(list(map(float, range(len(known) + 1))))
            elif categories == "codes":
                step = {"none": 1, "unit": 1, "thousandth": 1e-3}.get(scaling, 1 / max(len(known) - 1, 1))
                heights.append([code * step for code in range(len(known) + 1)])
            else:
                apart = [features[name].weight_of(value) if features else 1 for value in [*known, None]]
                heights.append([weight * 0.5**0.5 for weight in apart])
        return cls(numbers, units, lows, gains, medians, vocabulary, heights, scaling, categories)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.vocabulary]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each of `columns` starts in a vector, and last the vector's length."""
        blocks = [len(values) + 1 if self.categories == "one-hot" else 1 for values in self.vocabulary.values()]
        return np.cumsum([0] + [1] * len(self.numbers) + blocks)

    def transform(self, rows: pl.DataFrame) -> np.ndarray:
        """float32, shape (rows, starts[-1])."""
        vectors = np.empty((len(rows), self.starts[-1]), np.float32)
        for start, block in zip(count(0, BLOCK), self.blocks(rows)):
            vectors[start : start + BLOCK] = block
        return vectors

    def blocks(self, rows: pl.DataFrame) -> Iterator[np.ndarray]:
        """The same, a few rows at a time, so that they are still in the processor's cache when they are used."""
        numbers, codes = self.scaled(rows), self.codes(rows)
        heights = np.zeros((len(codes), max(map(len, self.heights), default=0)), np.float32)
        for place, own in enumerate(self.heights):
            heights[place, : len(own)] = own
        for start in range(0, len(rows), BLOCK):
            vectors = np.zeros((min(BLOCK, len(rows) - start), self.starts[-1]), np.float32)
            _assemble(numbers, codes, start, heights, self.starts, self.categories == "one-hot", vectors)
            if self.scaling == "unit":
                vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
            yield vectors

    def scaled(self, rows: pl.DataFrame) -> np.ndarray:
        """The numbers as vectors hold them, but for "unit" scaling: float32, shape (numbers, rows)."""
        numbers = np.empty((len(self.numbers), len(rows)), np.float32)
        scales = np.array([self.units, self.lows, self.gains], np.float32).T
        for out, name, median, (unit, low, gain) in zip(numbers, self.numbers, self.medians, scales, strict=True):
            _fill(out, rows[name], median)
            if unit != 1:
                out /= unit
            if self.scaling == "log" and out.min(initial=0) >= 0:
                np.log1p(out, out=out)
            elif self.scaling == "log":
                np.copysign(np.log1p(np.abs(out)), out, out=out)
            if low:
                out -= low
            out *= gain
        return numbers

    def codes(self, rows: pl.DataFrame) -> np.ndarray:
        """Each category's place in its vocabulary: uint32, shape (categorical columns, rows)."""
        codes = np.empty((len(self.vocabulary), len(rows)), np.uint32)
        for out, name in zip(codes, self.vocabulary, strict=True):
            out[:] = self._codes(rows[name])
        return codes

    def squared_gaps(self, vectors: np.ndarray) -> list[np.ndarray]:
        """For each categorical column, what each code adds to the squared distance: shape (codes, vectors)."""
        gaps, edges = [], pairwise(self.starts[len(self.numbers) :])
        for heights, (start, end) in zip(self.heights, edges, strict=True):
            own = np.diag(heights) if self.categories == "one-hot" else np.array(heights)[:, None]
            gaps.append(np.square(own.astype(np.float32)[:, None] - vectors[:, start:end]).sum(axis=2, dtype=float))
        return gaps

    def values(self, rows: pl.DataFrame) -> np.ndarray:
        """The numbers in their own units: float32, shape (numbers, rows)."""
        values = np.empty((len(self.numbers), len(rows)), np.float32)
        for out, name, median in zip(values, self.numbers, self.medians, strict=True):
            _fill(out, rows[name], median)
        return values

    def _codes(self, column: pl.Series) -> np.ndarray:
        """Each value's place in the vocabulary; one past its end for a value that training did not show."""
        if column.dtype != (kind := self._kinds[column.name]):
            column = column.cast(pl.String).cast(kind, strict=False)
        return filled(column.to_physical(), len(self.vocabulary[column.name])).to_numpy()

    @cached_property
    def _kinds(self) -> dict[str, pl.Enum]:
        return {name: pl.Enum(known) for name, known in self.vocabulary.items()}


def _fill(out: np.ndarray, column: pl.Series, median: float) -> None:
    if not column.dtype.is_numeric() and column.null_count() < len(column):
        raise VedetteError(
            f"column {column_name(column.name)!r} holds text, but the model was trained on numbers there"
        )
    if column.has_nulls() or column.dtype not in (pl.Float32, pl.Int64):
        column = filled(column.cast(pl.Float64), median)
    with np.errstate(over="ignore"):
        out[:] = column.to_numpy()
    np.clip(out, -_MAX_VALUE, _MAX_VALUE, out=out)


@kernel(_nrt=False)
def _assemble(
    numbers: np.ndarray, codes: np.ndarray, first: int, heights: np.ndarray,
    starts: np.ndarray, one_hot: bool, vectors: np.ndarray,
) -> None:  # fmt: skip
    for top in range(0, len(vectors), _TILE):
        tile = vectors[top : top + _TILE]
        for column in range(len(numbers)):
            values = numbers[column, first + top :]
            for row in range(len(tile)):
                tile[row, column] = values[row]
        for column in range(len(codes)):
            own, start = codes[column, first + top :], starts[len(numbers) + column]
            for row in range(len(tile)):
                tile[row, np.uint64(start + own[row] * one_hot)] = heights[column, np.uint64(own[row])]


def _vocabulary(column: pl.Series) -> list[str]:
    if isinstance(column.dtype, pl.Enum):
        return column.dtype.categories.to_list()
    counts = column.cast(pl.String).drop_nulls().alias("value").value_counts()
    return sorted(counts.sort("count", "value", descending=[True, False])["value"].head(MAX_CATEGORIES))
