"""A user's overrides for a recipe, from the `[recipe]` table of the config."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from cps_edge.errors import UserError
from cps_edge.model.manifest import Field
from cps_train.recipes.task import Task

Count = Annotated[int, Meta(ge=1, le=10_000)]
RowCount = Annotated[int, Meta(ge=100)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e9)]


class RecipeOptions(Struct, frozen=True, forbid_unknown_fields=True):
    pass


Kind = TypeVar("Kind", bound=RecipeOptions)


def read_options(task: Task, kind: type[Kind]) -> Kind:
    try:
        return msgspec.convert(task.options, kind)
    except msgspec.ValidationError as error:
        raise UserError(
            f"in [recipe]: {error}. The keys are {', '.join(kind.__struct_fields__)}; see docs/methods.md"
        ) from None


def positions(names: Sequence[str], fields: Sequence[Field], option: str) -> list[int]:
    known = [field.name for field in fields]
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"in [recipe]: `{option}` names {unknown[0]!r}, which is not among {', '.join(known)}"
        )
    return [known.index(name) for name in dict.fromkeys(names)]
