import pytest

from ryu_dcbns.functions.catalog import load_catalog
from ryu_dcbns.model.errors import InvalidInputError


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "functions.yaml").write_bytes(text.encode())
        return load_catalog(tmp_path / "functions.yaml")

    return load


def test_a_function_inherits_the_fields_and_variables_that_it_omits(load_text):
    catalog = load_text(
        "\ufefffunctions:\r\n  short:\r\n    extends: capture\r\n    environment: {SNAPSHOT_BYTES: 96}\r\n"
        "  no-web: {extends: firewall, environment: {BLOCKED_PORTS: [80, 8000-8080]}}\r\n"
    )
    short, capture = catalog.functions["short"], load_catalog(None).functions["capture"]
    assert (short.command, short.output_type) == (capture.command, capture.output_type)
    assert short.environment == capture.environment | {"SNAPSHOT_BYTES": "96"}
    assert catalog.functions["no-web"].environment == {"BLOCKED_PORTS": "80, 8000-8080"}
    assert catalog.functions["no-web"].description == "", "the firewall's description names other ports"
    assert catalog.functions["capture"] == capture
    assert "short" not in load_catalog(None).functions


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("functions:\n  a: {comand: x}", r"line 2.*unknown field 'functions.a.comand'"),
        ("functions:\n  a: {description: x}", "line 2.*needs command or extends"),
        ("functions:\n  a: {extends: b}\n  b: {command: x}", "line 2.*not built in or defined above"),
        ("functions:\n  a: {command: x, environment: {A-B: x}}", "environment"),
        ("daemons:\n  s1: 192.0.2.7:8179", "line 2.*should be a URL"),
        ("daemons:\n  s1: http://192.0.2.7:port", "line 2.*daemons.s1"),
    ],
)
def test_an_invalid_catalog_is_reported_with_its_line(load_text, text, message):
    with pytest.raises(InvalidInputError, match=message):
        load_text(text)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(InvalidInputError, match=r"no 'firewal' \(did you mean 'firewall'\?\)"):
        load_catalog(None).check_names(["counter", "firewal"])
