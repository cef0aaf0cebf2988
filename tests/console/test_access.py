"""Who gets in, and what the command refuses."""

import socket
import sys

import pytest

from cps_train.cli.main import main
from tests.brokers import free_port
from tests.console.rig import alert

PASSWORD = "correct horse"


def answers(rig, host):
    return rig.client.get("/static/console.css", headers={"Host": host}).status_code == 200


def test_it_answers_only_to_its_own_names(rig):
    assert all(answers(rig, each) for each in ("localhost:8750", "127.0.0.1:8750", "[::1]:9000"))
    assert not any(answers(rig, each) for each in ("other.example", "localhost.other.example", "192.0.2.1"))


def test_behind_a_proxy_it_answers_to_its_url_and_keeps_its_cookie_to_tls(start_rig):
    rig = start_rig(url="https://Console.example", password=PASSWORD)
    assert answers(rig, "console.example")
    assert "Secure" in rig.client.get("/login").headers["Set-Cookie"]


def test_a_change_needs_the_consoles_own_form(rig):
    rig.send(alert())
    path = "/incidents/a1"
    rig.client.get(f"{path}?action=false")
    refused = [
        rig.app.test_client().post(path, data={"action": "false", "token": ""}),
        rig.post(path, action="false", token="é"),
        rig.post(path, {"Origin": "http://localhost:3000"}, action="false"),
        rig.post(path, {"Origin": "null"}, action="false"),
    ]
    assert {each.status_code for each in refused} == {403}
    assert rig.incidents()[0]["judgement"] is None
    answer = rig.post(path, {"Origin": "http://localhost"}, action="false", back="//other.example")
    assert (answer.location, rig.incidents()[0]["judgement"]) == (path, "false")


def test_with_a_password_nothing_is_shown_before_signing_in(start_rig):
    rig = start_rig(password=PASSWORD)
    rig.send(alert())
    for rule in rig.app.url_map.iter_rules():
        if rule.endpoint not in ("static", "login"):
            path = rule.rule.replace("<id_>", "a1")
            response = rig.client.get(path) if "GET" in rule.methods else rig.post(path)
            assert response.status_code == 401 or response.location.startswith("/login"), path
    assert rig.client.get("/api/incidents", auth=("", PASSWORD)).json[0]["id"] == "a1"
    assert rig.post("/login", password="wrong").status_code == 403
    assert rig.post("/login?back=/incidents/a1", password=PASSWORD).location == "/incidents/a1"
    assert "sensors/tank" in rig.text("/incidents/a1")
    rig.post("/logout")
    assert rig.client.get("/").status_code == 303


def test_a_copy_of_the_cookie_is_no_use_after_signing_out_even_after_a_restart(start_rig):
    rig, name = start_rig(password=PASSWORD), "cps-console-8750"
    rig.send(alert())
    cookies = []
    for _ in range(2):
        rig.client.delete_cookie(name)
        rig.post("/login", password=PASSWORD)
        cookies.append(rig.client.get_cookie(name).value)

    def token():
        return rig.page("/").select_one("[name=token]")["value"]

    def tried(cookie, form_token):
        rig.client.set_cookie(name, cookie)
        wrote = rig.client.post("/incidents/a1", data={"action": "false", "token": form_token})
        rig.client.set_cookie(name, cookie)
        return wrote.status_code, rig.client.get("/api/incidents").status_code

    copied = cookies[1], token()
    rig.post("/logout")
    assert tried(*copied) == (403, 401)
    rig.close()
    rig = start_rig(password=PASSWORD)
    assert tried(*copied) == (403, 401)
    rig.client.set_cookie(name, cookies[0])
    assert tried(cookies[0], token()) == (303, 200)


def test_guessing_the_password_is_slowed(start_rig):
    rig = start_rig(password=PASSWORD)
    assert {rig.client.get("/api/incidents", auth=("", PASSWORD)).status_code for _ in range(20)} == {200}
    assert 429 in {rig.client.get("/api/incidents", auth=("", "guess")).status_code for _ in range(20)}


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        (["--host", "0.0.0.0"], "", "needs a password"),
        (["--url", "https://console.example"], "", "needs a password"),
        (["--url", "https://example.com/console"], "", "no path"),
        ([], 'login_password_file = "console.toml.short"', "at least 8"),
        (["--run", "nowhere"], "", "not a folder that `cps-train fit` wrote"),
        ([], "colour = 1", "colour"),
        ([], "version = 2", "upgrade"),
        ([], '[[notify]]\nurl = "pigeon://s3cret"', "[[notify]] number 1"),
    ],
)
def test_a_bad_setting_is_named(flags, config, cause, broker, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "console.toml").write_text(f"port = {free_port()}\n{config}")
    (tmp_path / "console.toml.short").write_text("s3cret\n")
    assert main(["console", "--broker", broker.url, "--config", "console.toml", *flags]) == 1
    said = capsys.readouterr().err
    assert cause in said
    assert "s3cret" not in said


def test_a_taken_port_and_a_refused_login_end_it_with_the_cause(start_broker, start_edge, tmp_path):
    broker, launcher = start_broker("allow_anonymous false"), [sys.executable, "-m", "cps_train"]
    flags = "console", "--broker", broker.url, "--database", tmp_path / "console.db", "--port"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert start_edge(*flags, taken.getsockname()[1], launcher=launcher).wait_log("--port").wait() == 1
    assert start_edge(*flags, free_port(), launcher=launcher).wait_log("refused").wait() == 1


def test_without_its_extra_it_names_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "flask", None)
    assert main(["console"]) == 1
    assert ".[console]" in capsys.readouterr().err
