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
