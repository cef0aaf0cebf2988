import numpy as np
import pandas as pd
import pytest

from cps_edge.model.manifest import Kind, Provenance
from cps_train.data.config import parse_config
from cps_train.data.load import load_dataset


def tank():
    """Two weeks of a simulated tank, by the hour, with some attacks that no single column shows."""
    random = np.random.default_rng(0)
    rows = 336
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-03-05", periods=rows, freq="h"),
            "level": random.normal(2, 1, rows).round(3),
            "flow m³/h": random.uniform(500, 2500, rows).round(1),
            "mode": random.choice(["auto", "Hand über", "off line"], rows),
            "pump": random.integers(2, size=rows),
            "state": np.where(np.arange(rows) % 24 < 4, "replay", "normal"),
        }
    )


@pytest.fixture
def table():
    return tank()


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """What `load(table)` gives."""
    path = tmp_path_factory.mktemp("clean") / "history.csv"
    tank().to_csv(path, index=False)
    return load_dataset([path], parse_config({"label": "state"}), holdout=0)


@pytest.fixture
def save(tmp_path):
    """Write a frame as CSV, or text or bytes as they are."""

    def save(content, name="history.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False, **options)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def load(save):
    """Load a path, a list of paths or what `save` takes, with `state` as the label unless told otherwise."""

    def load(content, *, test=(), holdout=0, **settings):
        paths = (
            content
            if isinstance(content, list)
            else [content if hasattr(content, "suffix") else save(content)]
        )
        return load_dataset(paths, parse_config({"label": "state"} | settings), test=test, holdout=holdout)

    return load


@pytest.fixture
def read(load):
    """Load with no label."""
    return lambda content, **settings: load(content, label=None, **settings)


@pytest.fixture
def assert_same():
    def assert_same(found, wanted):
        assert (found.fields, found.config) == (wanted.fields, wanted.config)
        assert found.train.classes == wanted.train.classes
        for part in ("values", "labels", "times"):
            np.testing.assert_array_equal(getattr(found.train, part), getattr(wanted.train, part))

    return assert_same


@pytest.fixture
def manifest_of():
    def manifest_of(dataset, **parts):
        return Kind(
            fields=dataset.fields,
            classes=dataset.train.classes,
            time_field=dataset.time_field,
            source_field=dataset.source_field,
            provenance=Provenance("auto", "0", config=dataset.config),
            **parts,
        )

    return manifest_of
