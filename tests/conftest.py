import gc
import logging
import os
import time
from pathlib import Path

import pytest

import cps_train  # noqa: F401  Turns telemetry off before any test imports onnxruntime.

pytest_plugins = ["tests.brokers", "tests.orders", "tests.plant", "tests.shared", "tests.site"]

# Times with no zone are read in the desktop's, here and in the commands that tests start.
os.environ["TZ"] = "UTC"
if hasattr(time, "tzset"):
    time.tzset()

# The test workers already fill the cores. Tests of parallel work ask for it with `--jobs 2`.
os.environ |= {"OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}

LONGEST_FIRST = (
    "export/deploy/test_arm.py",
    "train/test_paper_recipes.py",
    "edge/gateway/test_delivery.py",
    "test_site.py",
    "export/deploy/test_install.py",
    "test_tutorial.py",
    "train/test_demo.py",
    "console/",
    "edge/gateway/",
    "train/test_update.py",
    "train/",
    "",
)
"""Each worker takes a whole file at a time. A long one that started last would leave the others idle."""


def pytest_xdist_auto_num_workers():
    """More than there are cores, since many tests wait on a broker or on a model that another is fitting."""
    return min(os.cpu_count() + 2, 16)


def pytest_collection_modifyitems(items):
    def rank(item):
        name = item.nodeid.removeprefix("tests/")
        return next(number for number, start in enumerate(LONGEST_FIRST) if name.startswith(start))

    items.sort(key=rank)
    gc.freeze()  # Or each full garbage collection goes through all the libraries and tests again.


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/development.md describes."""
    folder = os.environ.get("CPS_DATA")
    if not folder:
        pytest.skip("CPS_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture(autouse=True)
def reset_log_levels():
    """A command sets log levels for its whole process, which here is shared with the next test."""
    yield
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("cps_"):
            logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CPS_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CPS_NO_SKIPS is set, and this test would skip: {report.longrepr[2]}"
    return report
