"""`cps-train package`: what goes in and what is refused. The wheels here are empty stand-ins."""

import re
import shlex
import stat
import tomllib
from importlib import metadata
from pathlib import Path
from zipfile import ZipFile

import pytest
from msgspec.structs import replace

from cps_edge.config import load_config
from cps_export.deploy.package import Package
from cps_export.deploy.settings import gather_settings
from cps_export.deploy.target import ARMHF_LIBRARIES
from cps_train.cli.main import main
from tests import windows
from tests.export.deploy.systems import call

CHECKED = metadata.version("onnxruntime")
EXAMPLES = Path(__file__).parents[3] / "examples"
SETTINGS = "usr/share/cps-edge/settings"


def write_wheel(folder, name, version, tag="py3-none-any", files=()):
    with ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        for path in (f"{name}/__init__.py", *files):
            wheel.writestr(path, f"# {version} {tag}")


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    folder = tmp_path / "wheels"
    folder.mkdir()
    for name in ("msgspec", "numpy", "paho_mqtt", "protobuf", "cryptography"):
        write_wheel(folder, name, metadata.version(name), files=[f"{name}/tests/test_it.py"])
    for version in (CHECKED, "99.0"):
        write_wheel(folder, "onnxruntime", version, "cp311-cp311-manylinux_2_28_aarch64")
    write_wheel(folder, "onnxruntime", "99.0", "cp313-cp313-manylinux_2_39_aarch64")
    return folder


@pytest.fixture
def package(context_model, wheels, tmp_path, capsys):
    """`package(*options)` gives the status and all output, and unpacks a new package into `tmp_path`."""
    path = tmp_path / "out.deb"

    def run(*options):
        status = main(list(map(str, ["package", context_model, "--wheels", wheels, "-o", path, *options])))
        assert path.exists() == (status == 0)
        if status == 0:
            call("dpkg-deb", "--raw-extract", path, tmp_path / "out")
        return status, "".join(capsys.readouterr())

    return run


def test_a_plain_package_has_the_checked_runtime_and_nothing_of_the_desktop(package, tmp_path, monkeypatch):
    monkeypatch.setenv("CPS_MQTT_PASSWORD", "s3cret")
    assert (
        package("--broker", "mqtts://plant?password=s3cret", "--username", "gw", "--arch", "aarch64")[0] == 0
    )
    library = tmp_path / "out/usr/lib/cps-edge"
    assert (library / "onnxruntime/__init__.py").read_text().split()[1] == CHECKED
    assert "Apache License" in (library / "cps_edge/LICENSE").read_text()
    assert not (library / "numpy/tests").exists()
    assert not (library / "cryptography").exists()
    [config] = (tmp_path / "out" / SETTINGS).iterdir()
    assert not re.search(r"s3cret|^id ", config.read_text(), re.M)
    assert str(load_config(config).address) == "mqtts://plant:8883"


def test_debian_13_gets_its_own_wheels_and_another_runtime_is_announced(package, tmp_path, caplog):
    assert package("--broker", "plant", "--debian", 13)[0] == 0
    assert "holds 99.0" in caplog.text
    assert "cp313" in (tmp_path / "out/usr/lib/cps-edge/onnxruntime/__init__.py").read_text()
    assert (tmp_path / "out/usr/bin/cps-edge").read_text().count("python3.11") == 0
    assert "Pre-Depends: python3.13\n" in (tmp_path / "out/DEBIAN/control").read_text()


def test_armhf_without_a_wheel_of_msgspec_says_how_to_build_one(package, wheels):
    next(wheels.glob("msgspec*")).unlink()
    status, output = package("--broker=plant", "--arch=armhf")
    assert (status, "pip wheel msgspec" in output) == (1, True)


def test_wheels_for_both_pythons_make_one_package_of_the_same_versions(package, wheels, tmp_path, caplog):
    for python in ("cp311", "cp313"):
        tag = f"{python}-{python}-manylinux_2_28_aarch64"
        write_wheel(wheels, "onnxruntime", CHECKED, tag, files=[f"onnxruntime/engine.{python}.so"])
    write_wheel(wheels, "numpy", "99.0", "cp313-cp313-manylinux_2_28_aarch64")
    status, output = package("--broker", "plant")
    assert (status, "for Debian 12 and 13" in output, "WARNING" in caplog.text) == (0, True, False)
    library = tmp_path / "out/usr/lib/cps-edge"
    assert len(list(library.glob("onnxruntime/engine.*.so"))) == 2
    assert "cp311" in (library / "onnxruntime/__init__.py").read_text()
    assert len(list(library.glob("numpy-*.dist-info"))) == 1
    assert "Pre-Depends: python3.13 | python3.11\n" in (tmp_path / "out/DEBIAN/control").read_text()


@pytest.mark.parametrize(("absent", "served", "lost"), [("cp313", 12, 13), ("cp311", 13, 12)])
def test_wheels_for_one_python_make_a_package_for_its_release(package, wheels, caplog, absent, served, lost):
    for wheel in wheels.glob(f"*{absent}*"):
        wheel.unlink()
    status, output = package("--broker", "plant")
    assert (status, f"for Debian {served}:" in output) == (0, True)
    assert f"will not install on Debian {lost}" in caplog.text


def test_armhf_brings_msgspec_and_depends_on_debian_for_the_rest(package, wheels, site_key, tmp_path):
    write_wheel(wheels, "msgspec", "99.0", "cp313-cp313-linux_armv7l")
    status, output = package("--broker=plant", "--arch=armhf", "--trust", f"{site_key}.pub")
    assert (status, "for Debian 13:" in output, "apt install ./out.deb" in output) == (0, True, True)
    library = tmp_path / "out/usr/lib/cps-edge"
    assert {each.name for each in library.iterdir()} == {"cps_edge", "msgspec", "msgspec-99.0.dist-info"}
    needs = {name for name in Package.load(tmp_path / "out.deb").needs if name.startswith("python3-")}
    assert needs == set(ARMHF_LIBRARIES.values())
    assert "python3/dist-packages" in (tmp_path / "out/usr/bin/cps-edge").read_text()


def test_named_credentials_go_in_and_make_the_package_private(package, certificates, tmp_path):
    assert package("--broker", "plant", *certificates.flags)[0] == 0
    config = load_config(tmp_path / "out" / SETTINGS / "config.toml")
    assert Path(config.key_file).parent == tmp_path / "out" / SETTINGS
    assert Path(config.key_file).read_text() == Path(certificates.client_key).read_text()
    for path in (tmp_path / "out.deb", Path(config.key_file)):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_trust_brings_the_public_key_and_its_library_and_never_a_private_key(package, site_key, tmp_path):
    assert "give the .pub file" in package("--broker", "plant", "--trust", site_key)[1]
    assert package("--broker", "plant", "--trust", f"{site_key}.pub")[0] == 0
    trust = Path(load_config(tmp_path / "out" / SETTINGS / "config.toml").trust)
    assert (trust.parent, trust.read_text()) == (
        tmp_path / "out" / SETTINGS,
        Path(f"{site_key}.pub").read_text(),
    )
    assert (tmp_path / "out/usr/lib/cps-edge/cryptography").is_dir()


def test_a_package_is_built_under_an_imitation_of_windows(
    context_model, wheels, certificates, start_edge, tmp_path
):
    output = tmp_path / "Büro 1.DEB"
    options = ["--broker", "plant", *certificates.flags, "--debian", 12, "--wheels", wheels, "-o", output]
    command = shlex.join(map(str, ["cps-train", "package", context_model, *options]))
    build = start_edge(command, launcher=windows.LAUNCHER, env=windows.ENV)
    assert build.wait() == 0, build.stderr
    assert set(tmp_path.iterdir()) == {output, wheels}


def test_users_text_reaches_the_config_unchanged_and_nothing_else(package, tmp_path):
    odd = "a\"b'$(date) `c` %h @PYTHON@ \\ é"
    (tmp_path / "plant.toml").write_text(
        'id = "north"\nstate_dir = "here"\n[alerts]\nevidence = "kept"\n'
        '[[mute]]\nfield = "pressure"\nuntil = 2030-01-01T00:00:00Z\n'
    )
    options = ["--config", tmp_path / "plant.toml", "--topic", f"{odd}/#", "--username", f"{odd}\nid = 1"]
    assert package("--broker", "plant", *options)[0] == 0
    config = load_config(tmp_path / "out" / SETTINGS / "config.toml")
    assert (config.id, config.topics, config.username) == ("north", (f"{odd}/#",), f"{odd}\nid = 1")
    assert (config.state_dir, config.alerts.evidence) == (None, "/var/lib/cps-edge/evidence")
    assert config.mute == load_config(tmp_path / "plant.toml").mute
    files = (each for each in (tmp_path / "out").rglob("*") if each.is_file())
    assert [each.name for each in files if b"$(date)" in each.read_bytes()] == ["config.toml"]


def test_the_config_holds_no_default_that_an_earlier_release_could_refuse_after_a_rollback():
    config = load_config(None, {"broker": "plant", "alerts": {"shadow": True}})
    table = tomllib.loads(gather_settings(config, keep_id=False).files["config.toml"].decode())
    assert (set(table), table["alerts"]) == ({"alerts", "broker", "model", "version"}, {"shadow": True})


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("payloads/*.toml")), ids=lambda path: path.stem)
def test_an_example_config_means_the_same_on_the_gateway(example, tmp_path):
    config = load_config(example, {"broker": "mqtt://plant:1883"})
    (tmp_path / "config.toml").write_bytes(gather_settings(config, keep_id=True).files["config.toml"])
    assert replace(load_config(tmp_path / "config.toml"), model=config.model) == config


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--broker=plant", "--arch=armv7l", "--debian=12"], "needs Debian 13"),
        (["--broker=plant", "--arch=armv6l"], "32-bit"),
        (["--broker=plant", "--arch=riscv64"], "arm64, amd64, armhf"),
        (["--broker=plant", "--arch=amd64"], "could not get the wheels"),
        (["--broker=plant", "--wheels=absent"], "not a folder"),
        (["--broker=plant", "--id=a\nDepends: b"], "letters"),
        (["--broker=plant", "--ca-file=absent"], "CA file"),
        (["--broker=plant", "-o", "model.onnx"], ".deb"),
        (["--broker=mqtt://gw:s3cret@plant"], "--password-file"),
        ([], "--broker"),
    ],
)
def test_a_mistake_gets_its_reason_and_no_package(package, options, reason):
    status, output = package(*options)
    assert (status, reason in output, "s3cret" in output) == (1, True, False), output
