from argparse import ArgumentParser

import pytest

from cps_edge.cli import run
from cps_edge.cli.broker_options import config_from
from cps_edge.errors import UserError
from cps_edge.mqtt.credentials import read_password
from cps_edge.mqtt.settings import PASSWORD_VARIABLE, BrokerSettings


@pytest.fixture
def load(tmp_path):
    def load(text, *flags):
        (tmp_path / "edge.toml").write_text(text)
        parser = ArgumentParser()
        run.add_arguments(parser)
        return config_from(parser.parse_args(["--config", str(tmp_path / "edge.toml"), *flags]))

    return load


def test_flags_override_the_file_and_leave_the_rest(load):
    text = 'id = "a"\ntopics = ["x"]\nallow_clear_password = true\n[input]\nformat = "tags"\nstreams = "one"'
    config = load(text, "--topic", "y", "--format", "influx")
    assert (config.id, config.topics, config.allow_clear_password) == ("a", ("y",), True)
    assert (config.input.format, config.input.streams) == ("influx", "one")


def test_paths_in_the_file_are_relative_to_it_and_those_in_flags_are_not(load, tmp_path):
    config = load('model = "m.onnx"\n[alerts]\nevidence = "kept"', "--ca-file", "ca.crt")
    assert (config.model, config.alerts.evidence) == (str(tmp_path / "m.onnx"), str(tmp_path / "kept"))
    assert config.ca_file == "ca.crt"


def test_a_file_saved_by_notepad_is_read(load):
    assert load('\ufeffid = "a"\r\n').id == "a"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('borker = "x"', "there is no key `borker`"),
        ('[input]\nfromat = "json"', "there is no key `fromat` - at `input`"),
        ("[alerts]\nshadow = 3", r"Expected `bool`.* at `alerts.shadow`"),
        ('[[mute]]\nsource = "a"', "until"),
        ("version = 2\nnew = 1", "upgrade cps-detect"),
        ("id = ", "not valid TOML"),
        ('ca_file = "C:\\Users\\ca.crt"', "single quotes"),
        ('ca_file = "C:\\plant\\ca.crt"', "single quotes"),
        ('id = "a/#"', "letters, digits"),
        ('topics = ["$share/g/a"]', "shared subscription"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        ({"broker": "plant"}, "mqtt://plant:1883"),
        ({"broker": "mqtts://plant/"}, "mqtts://plant:8883"),
        ({"broker": "ws://plant"}, "ws://plant:80/mqtt"),
        ({"broker": "wss://plant:15676/ws", "ca_file": "ca.crt"}, "wss://plant:15676/ws"),
        ({"broker": "[::1]:1884"}, "mqtt://[::1]:1884"),
        ({"broker": "plant:1884", "ca_file": "ca.crt"}, "mqtts://plant:1884"),
    ],
)
def test_addresses(settings, address):
    assert str(BrokerSettings(**settings).address) == address


@pytest.mark.parametrize(
    "broker",
    [
        None,
        "http://plant",
        "plant:port",
        "plant:0",
        "a..b",
        "u:secret@plant",
        "ws://plant/a b",
        "wss://plant/?key=secret",
    ],
)
def test_a_bad_address_is_refused_without_showing_a_password(broker):
    with pytest.raises(UserError, match="broker") as raised:
        _ = BrokerSettings(broker=broker).address
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["mqtt", "ws"])
def test_certificates_never_go_with_a_clear_connection(scheme):
    with pytest.raises(UserError, match=f"not encrypted; write {scheme}s://"):
        _ = BrokerSettings(broker=f"{scheme}://plant", ca_file="ca.crt").address


def test_a_password_goes_in_clear_only_to_this_machine_or_by_consent(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "secret")
    for allowed in ("localhost", "127.0.0.1", "[::1]", "mqtts://plant"):
        assert read_password(BrokerSettings(broker=allowed, username="u")) == "secret"
    assert read_password(BrokerSettings(broker="plant", username="u", allow_clear_password=True)) == "secret"
    with pytest.raises(UserError, match="in clear"):
        read_password(BrokerSettings(broker="plant", username="u"))
