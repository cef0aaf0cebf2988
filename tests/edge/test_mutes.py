"""Which mutes match something at a site."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from cps_edge.detect.mutes import Mute
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings
from cps_edge.model.commands import Allowed, CommandTopic
from cps_edge.pipeline import Pipeline
from cps_edge.service.mutes import mismatch, mutable_fields
from tests.models import model_of


@pytest.fixture(scope="module")
def pipeline():
    pipeline = Pipeline(InputSettings(), model_of("level"))
    pipeline.process([Message("sensors/tank", b'{"level": 5}', 0)], until=float("inf"))
    valve = CommandTopic("plc/valve/set", "plc/valve", {"position": Allowed()})
    pipeline.model.manifest = replace(pipeline.model.manifest, commands=(valve,))
    return pipeline


@pytest.mark.parametrize(
    ("source", "field", "matches"),
    [
        ("sensors/tank", "level", True),
        ("tank", None, True),
        ("plc/valve", None, True),
        ("plc/valve", "position", True),
        (None, "position", True),
        ("sensors/tnak", None, False),
        ("sensors/tank", "position", False),
        ("plc/valve", "level", False),
    ],
)
def test_a_mute_matches_a_device_or_a_command_and_only_its_own_fields(pipeline, source, field, matches):
    mute = Mute(source=source, field=field, until=datetime(2999, 1, 1, tzinfo=UTC))
    assert (mismatch(mute, pipeline) is None) == matches


def test_a_commands_fields_are_offered_under_its_source(pipeline):
    assert mutable_fields(pipeline.model.manifest)["plc/valve"] == ["position"]
