"""Reading further files as a model's own history was read."""

from collections.abc import Sequence

from msgspec.structs import replace

from cps_edge.input.recording import SOURCE_KEY
from cps_edge.model.manifest import Field
from cps_train.data.config import Config
from cps_train.data.history import History, arrange, join_tables
from cps_train.data.kinds import Files
from cps_train.data.names import find_column


def arrange_matching(
    files: Files, fields: Sequence[Field], stored: Config, given: Config, absent_label: str | None = None
) -> History:
    """What is `given` must be in the files. The `stored` label, clock and layout apply where they are."""
    config = stored.overlaid(given)
    names = [each.name for each in fields]
    needed = [*names, *config.time_columns, *filter(None, (config.label, config.source))]
    table = join_tables(files, config, needed, absent_label)

    def lacks(*names: str) -> bool:
        return not all(find_column(name, table.columns) for name in names)

    if config.label and config.label == stored.label and lacks(config.label):
        config = replace(config, label=None)
    if config.time == stored.time and lacks(*config.time_columns):
        config = replace(config, time=None)
    if config.long and config.long == stored.long and lacks(config.long.tag):
        config = replace(config, long=None)
    # A recording names its sources in its own way, and an export of a recorded plant names none.
    if config.source and config.source == stored.source and lacks(config.source):
        recorded = SOURCE_KEY in (config.source, *table.columns)
        config = replace(config, source=None if recorded else config.source)
    words = [each.name for each in fields if each.vocabulary is not None]
    return arrange(table, replace(config, keep=(*config.keep, *names), text=(*config.text, *words)))
