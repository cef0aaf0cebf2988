"""Which of a model's kinds a source is of."""

from collections.abc import Collection
from itertools import islice

from cps_edge.detect.encode import no_value_for
from cps_edge.errors import excerpt
from cps_edge.input.intake import Keys
from cps_edge.input.plan import stem
from cps_edge.input.recording import REF_KEY, SOURCE_KEY
from cps_edge.model.manifest import Manifest


class Router:
    def __init__(self, manifest: Manifest) -> None:
        self.kinds = manifest.kinds
        self.known = {name: index for index, kind in enumerate(self.kinds) for name in kind.baselines}
        self.fields = [frozenset(field.name for field in kind.fields) for kind in self.kinds]
        self.all_fields = frozenset[str]().union(*self.fields)
        self.required = [frozenset(f.name for f in kind.fields if f.required) for kind in self.kinds]
        self.nameless = [index for index, kind in enumerate(self.kinds) if not kind.baselines]

    @property
    def keys(self) -> Keys:
        fields = self.all_fields
        times = dict.fromkeys([*(kind.time_field for kind in self.kinds), *Keys().time])
        sources = dict.fromkeys(kind.source_field for kind in self.kinds)
        if self.known:
            sources[SOURCE_KEY] = None
        return Keys(
            [key for key in times if key and key not in fields],
            [key for key in sources if key and key not in fields],
            REF_KEY in fields,
        )

    def known_as(self, source: str) -> str | None:
        """The name that a source had in training."""
        return next((name for name in (source, stem(source)) if name in self.known), None)

    def kind_of(self, source: str, fields: Collection[str]) -> int | None:
        """The source's own kind, or else the one that its fields fit best."""
        if name := self.known_as(source):
            return self.known[name]
        # Between a site's kinds, a few fields in common such as `temp` prove nothing.
        least = len(fields) / 2 if len(self.kinds) > 1 else 0
        fitting = [
            index
            for index, required in enumerate(self.required)
            if required.issubset(fields) and (index in self.nameless or self.shared(index, fields) >= least)
        ]
        best = max(fitting or self.nameless, key=lambda index: self.shared(index, fields), default=None)
        return best if best is not None and self.shared(best, fields) else None

    def why_unknown(self, fields: Collection[str]) -> str:
        if len(self.kinds) == 1:
            wanted = [field.name for field in self.kinds[0].fields if field.required]
            return no_value_for([name for name in wanted if name not in fields])
        return f"its fields fit none of the model's kinds: {excerpt(list(islice(fields, 20)), 200)}"

    def shared(self, kind: int, fields: Collection[str]) -> int:
        return len(self.fields[kind].intersection(fields))
