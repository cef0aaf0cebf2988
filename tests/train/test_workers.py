import argparse
import socket

import pytest
from sklearn.datasets import make_blobs

from cps_edge.errors import UserError
from cps_edge.model.manifest import Class, Field
from cps_train.cli import workers as module
from cps_train.cli.workers import workers
from cps_train.data.rows import Dataset, Rows
from cps_train.runs.fit import Settings, fit_run
from cps_train.studies.compare import compare

SWARM = {"particles": 3, "iterations": 2}
RECIPES = [
    Settings("pso-svm", options=SWARM),
    Settings("bdt-svm", options=SWARM),
    Settings("focal-lgbm", options={"rounds": 5}),
]
ROWS = Rows(
    *make_blobs([150, 40, 30], 4, cluster_std=5, random_state=0),
    (Class("normal", "normal"), Class("spoof", "attack"), Class("flood", "attack")),
)
DATASET = Dataset(tuple(map(Field, "abcd")), ROWS, ROWS, "")


def using(jobs=None, scheduler=None):
    return workers(argparse.Namespace(jobs=jobs, scheduler=scheduler))


def results():
    models = [fit_run(DATASET, settings).frozen.content for settings in RECIPES]
    return models, [
        entry.figures for entry in compare(DATASET, ["pca-nb", "decision-tree"], Settings(), 1000)
    ]


@pytest.fixture(scope="module")
def alone():
    with using(jobs=1):
        return results()


def test_two_processes_give_the_same_models_as_one(alone):
    with using(jobs=2):
        assert results() == alone


def test_a_dask_cluster_gives_the_same_models(alone):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    ) as cluster:
        with using(scheduler=cluster.scheduler_address):
            assert results() == alone
        with distributed.Client(cluster) as client:
            tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(tasks) == 2
    assert min(tasks.values()) > 0


def test_an_absent_scheduler_gets_one_message(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(module, "_WAIT_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(UserError, match="no Dask scheduler answers"), using(scheduler=address):
            pass


def test_no_workers_is_refused():
    with pytest.raises(UserError, match="--jobs must be 1 or more"), using(jobs=0):
        pass
