"""Which fields have failed a check, and which of them is the likeliest cause."""

from collections.abc import Collection
from math import log1p

from cps_edge.detect.judgement import Failure
from cps_edge.detect.scores import Scoring

PAST_A_LIMIT = 100.0
"""The least score of a value past an engineer's limit, which makes it critical at once."""
_PLAINEST = {"limit": 2, "range": 1, "values": 1}
"""If one of these fails, it says more to an engineer than a higher score would."""
_LEAST_USUAL = 0.02
_NEARLY = 0.5
"""A field that fails no check of its own is named as the cause only if it has at least this score."""


def find_failures(scoring: Scoring) -> dict[int, Failure]:
    """By field, the likeliest cause first.

    A false reading also fails the checks that predict other fields from it, and may fail those first. What
    tells the cause from the rest is that it is odd by its own past too, even where that alone would pass,
    and that more of the failed checks use it.
    """
    checks, scores = scoring.baselines.checks, scoring.scores
    failing = [(_PLAINEST.get(checks[at].kind, 0), score, at) for at, score in enumerate(scores) if score > 1]
    failures: dict[int, Failure] = {}
    inputs: dict[int, Failure] = {}
    # From the least telling, so that the most telling check of each field is the one that stays.
    for _, score, index in sorted(failing):
        check = checks[index]
        field, least = check.fields[0], PAST_A_LIMIT if check.kind == "limit" else 0.0
        failures[field] = Failure(
            index, max(score, least, failures[field].score if field in failures else 0.0)
        )
        inputs.update(dict.fromkeys(check.fields, Failure(index, score)))
    if len(inputs) < 2:
        return failures
    suspicion = _suspicions(scoring, inputs)
    if scoring.baselines.fields(scoring.baseline)[0].role:  # Earlier models keep the order that they gave.
        for field in suspicion:
            suspicion[field] *= sum(field in checks[at].fields for *_, at in failing)
    cause, *ranked = sorted(filter(suspicion.get, inputs), key=suspicion.__getitem__, reverse=True)
    independent = {checks[at].fields[0] for *_, at in failing if cause not in checks[at].fields[1:]}
    others = {
        each: failures[each]._replace(knock_on=each not in independent) for each in ranked if each in failures
    }
    return {cause: failures.get(cause, inputs[cause])} | others


def _suspicions(scoring: Scoring, fields: Collection[int]) -> dict[int, float]:
    """That each of these fields is the cause; 0 if it is not even near to failing."""
    highest, oddness = dict.fromkeys(fields, 0.0), dict.fromkeys(fields, 0.0)
    usuals = scoring.baselines.usual[scoring.baseline].tolist()
    headrooms, near = scoring.baselines.headroom[scoring.baseline].tolist(), set()
    checks = zip(scoring.baselines.checks, scoring.scores, usuals, headrooms, strict=True)
    for check, score, usual, headroom in checks:
        # How near a value is to a limit that was set, and not learned, says nothing.
        if (field := check.fields[0]) in highest and (score > 1 or (usual and score)):
            highest[field] = max(highest[field], score)
            oddness[field] = max(oddness[field], (len(check.fields) == 1) * score / (usual + _LEAST_USUAL))
            # A pump's flow comes near to a limit whenever it starts, but no nearer than in training.
            if score > max(_NEARLY, 1 / headroom if headroom else 0):
                near.add(field)
    return {
        field: (oddness[field] + _LEAST_USUAL) * log1p(score) if field in near else 0.0
        for field, score in highest.items()
    }
