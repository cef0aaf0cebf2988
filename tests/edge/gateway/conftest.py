import pytest

from tests.edge.gateway.ordering import Site


@pytest.fixture
def gateway(start_edge, model, tmp_path_factory):
    """Start `cps-edge run` as `gw`, with frequent status. Flags and the text of `config` add to that."""

    def start(broker, *flags, config="", **options):
        path = tmp_path_factory.mktemp("config") / "config.toml"
        pace = "" if "status_seconds" in config else "status_seconds = 0.1"
        path.write_text(f'id = "gw"\nbroker = "{broker.url}"\nmodel = "{model}"\n{pace}\n{config}\n')
        edge = start_edge("run", "--config", path, *flags, **options)
        edge.config = path
        return edge

    return start


@pytest.fixture
def site(broker, gateway, site_key, tmp_path, model):
    return Site(broker, gateway, site_key, tmp_path, model)
