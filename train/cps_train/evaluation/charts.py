"""A recipe's own plots as plain data. A run stores them and the report draws them."""

from msgspec import Struct


class Curve(Struct, frozen=True, tag="curve"):
    title: str
    x_label: str
    y_label: str
    x: list[float]
    series: dict[str, list[float]]


class Bars(Struct, frozen=True, tag="bars"):
    title: str
    value_label: str
    names: list[str]
    series: dict[str, list[float]]
    pareto: bool = False
    """Draw the first series' cumulative share over the bars."""


class Branch(Struct, frozen=True):
    label: str
    children: tuple["Branch", ...] = ()


class Tree(Struct, frozen=True, tag="tree"):
    title: str
    root: Branch


Chart = Curve | Bars | Tree
