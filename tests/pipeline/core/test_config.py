import pytest

from gapweave.config import load_config, parse_config
from gapweave.errors import ConfigError

SOURCE = {"path": "raw/*.csv", "time": "time"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 60}, r'window = 60: should be a duration in quotes, such as "500ms"'),
        ({"window": "0s"}, "window = '0s': should be greater than 0"),
        ({"recluster": {"method": "fcm"}}, "recluster.method = 'fcm': should be 'cmfa' or 'ocs'"),
        ({"cluster": {"k": -1}}, "cluster.k = -1: should be 'auto', or should be greater than 0"),
        ({"fields": {"t": {"agregate": "max"}}}, "fields.t.agregate: .* did you mean aggregate"),
        ({"sources": [SOURCE | {"name": "a"}] * 2}, "two sources have the name 'a'"),
    ],
)
def test_a_fault_names_the_key_the_value_and_what_is_allowed(settings, message):
    with pytest.raises(ConfigError, match=message):
        parse_config({"window": "1m", "sources": [SOURCE]} | settings)


def test_the_value_under_an_unknown_key_is_not_shown():
    with pytest.raises(ConfigError) as error:
        parse_config({"window": "1m", "sources": [SOURCE | {"pasword": "hunter2"}]})
    assert "hunter2" not in str(error.value)


def test_a_config_saved_on_windows_with_paths_relative_to_it(tmp_path):
    text = 'window = "1h 30min"\r\n[[sources]]\r\npath = "raw/*.csv"\r\ntime = "t"\r\n'
    (tmp_path / "c.toml").write_bytes(text.encode("utf-8-sig"))
    config = load_config(tmp_path / "c.toml")
    assert (config.window, config.patience, config.sources[0].name) == (5_400_000_000, 5_400_000_000, "raw")
    assert config.store_location == str(tmp_path / "store")
