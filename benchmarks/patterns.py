"""Which pattern the gateway gives each sort of simulated tampering that `fit` caught.

    python benchmarks/patterns.py site.jsonl

Only the device that is tampered with is judged. Its witnesses' true rows are there to look up.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import get_args

from cps_edge.detect.verdict import Pattern
from cps_train.data.config import Config
from cps_train.data.load import load_site
from cps_train.evaluation.coverage import try_tampering
from cps_train.evaluation.trials import SORTS
from cps_train.runs.fit import Settings
from cps_train.runs.site import fit_site


def count_patterns(parts):
    """By sort and pattern, what the first incident was called as it opened, and in its last alert."""
    opened, ended = Counter(), Counter()
    for tried in try_tampering(parts):
        for sort, stretch, forge in tried.trials.caught:
            (timed,) = tried.trials.alerts([(stretch, forge(stretch))], to_the_end=True)
            alerts = [alert for _, alert in timed]
            own = [each for each in alerts if each.incident == alerts[0].incident]
            opened[sort, own[0].pattern] += 1
            ended[sort, own[-1].pattern] += 1
    return {"As it opened": opened, "At the end": ended}


def print_tables(tables):
    for title, counts in tables.items():
        given = [each for each in get_args(Pattern) if any(counts[sort, each] for sort in SORTS)]
        print(f"\n| {title} | {' | '.join(given)} |\n|{'---|' * (len(given) + 1)}")
        for sort in SORTS:
            print(f"| {sort} | {' | '.join(str(counts[sort, each] or '') for each in given)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("history", type=Path, nargs="+")
    site = load_site(parser.parse_args().history, Config())
    fitted = fit_site(site.datasets, [Settings()] * len(site.datasets), config=site.config)
    print_tables(count_patterns([run.judged for run in fitted.runs]))
