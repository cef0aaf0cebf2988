"""Where searches and comparisons run: on this machine's cores, or on a Dask cluster."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from joblib import parallel_config

from cps_edge.errors import UserError

_ALL_CORES = -1
_WAIT_SECONDS = 10


def add_worker_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, metavar="N", help="worker processes (default: one for each core)")
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address, as tcp://HOST:8786"
    )


@contextmanager
def workers(args: argparse.Namespace) -> Iterator[None]:
    """Inside this block, a plain `joblib.Parallel()` uses the workers that the user asked for."""
    if args.jobs is not None and args.jobs < 1:
        raise UserError(f"--jobs must be 1 or more, not {args.jobs}")
    if args.scheduler:
        with _cluster(args.scheduler), parallel_config(backend="dask", n_jobs=_ALL_CORES):
            yield
    else:
        with parallel_config(n_jobs=args.jobs or _ALL_CORES):
            yield


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    try:
        from distributed import Client
    except ImportError:
        raise UserError('--scheduler needs the `dask` extra: run  pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=_WAIT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError):
        raise UserError(
            f"no Dask scheduler answers at {address}; start `dask scheduler` and give the address it prints"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        except TimeoutError:
            raise UserError(f"the cluster has no workers; start some with `dask worker {address}`") from None
        yield
