import pytest

from gapweave.config import parse_config
from gapweave.errors import ConfigError


def parsed(**mqtt):
    return parse_config({"window": "1m", "sources": [{"mqtt": {"topic": "a/#"} | mqtt}]}).sources[0].mqtt


@pytest.mark.parametrize(
    ("settings", "tls", "port"),
    [
        ({}, False, 1883),
        ({"host": "broker.example"}, True, 8883),
        ({"host": "broker.example", "port": 1883}, True, 1883),
        ({"host": "broker.example", "tls": False}, False, 1883),
        ({"ca_file": "ca.pem"}, True, 8883),
    ],
)
def test_only_a_local_broker_goes_without_tls_by_default(settings, tls, port):
    assert (parsed(**settings).uses_tls, parsed(**settings).broker_port) == (tls, port)


@pytest.mark.parametrize("topic", ["", "a/#/b", "a/b+", "a/unit-{entity}", "{x}/{x}", "a/{}"])
def test_a_bad_topic_is_named(topic):
    with pytest.raises(ConfigError, match=r"mqtt\.topic"):
        parsed(topic=topic)


@pytest.mark.parametrize("settings", [{"password": "sesame"}, {"host": "mqtt://ann:sesame@broker.example"}])
def test_a_password_in_the_config_is_refused_and_not_repeated(settings):
    with pytest.raises(ConfigError) as refusal:
        parsed(**settings)
    assert "sesame" not in str(refusal.value)
