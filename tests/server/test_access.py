"""The access policy, without a socket."""

import pytest

from ftkit.errors import FtkitWarning, OptionError
from ftkit.options import parse_options
from ftkit.options.serving import ServingOptions
from ftkit.server.access import AccessPolicy
from ftkit.server.errors import RequestError


@pytest.fixture(autouse=True)
def unset_token(monkeypatch):
    monkeypatch.delenv("FTKIT_TOKEN", raising=False)


def create_policy(address="127.0.0.1", **flags):
    options = parse_options(ServingOptions, {"host": address} | flags)
    return AccessPolicy.from_environment(options, address)


def get_status(policy, **values):
    headers = {b"host": b"localhost:8000"}
    headers |= {name.replace("_", "-").encode(): value.encode() for name, value in values.items()}
    try:
        policy.check_host(headers)
        policy.check_client(headers)
    except RequestError as error:
        return error.status_code
    return 200


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST.:1", "a.localhost", "127.0.0.1:1", "[::1]:1"]
)
def test_loopback_names_are_accepted(host):
    assert get_status(create_policy(), host=host) == 200


@pytest.mark.parametrize("host", ["a.test", "localhost.a.test", "127.0.0.1.a.test:1", "", "[::1"])
def test_other_names_are_rejected_against_dns_rebinding(host):
    assert get_status(create_policy(), host=host) == 403


def test_allow_host_adds_a_name():
    assert get_status(create_policy(allowHost="API.test"), host="api.test:443") == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://localhost:8000"}, 200),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "https://a.test"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "same-origin", "origin": "https://proxy.test"}, 200),
        ({"sec_fetch_site": "none"}, 200),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"sec_fetch_site": "cross-site"}, 403),
    ],
    ids=str,
)
def test_only_same_origin_pages_are_accepted(headers, status):
    assert get_status(create_policy(), **headers) == status


@pytest.mark.parametrize(
    ("authorization", "status"),
    [("Bearer abc", 200), ("bearer abc", 200), ("Bearer ab", 401), ("Basic abc", 401), ("é", 401)],
)
def test_the_token_must_match(monkeypatch, authorization, status):
    monkeypatch.setenv("FTKIT_TOKEN", "abc\n")
    assert get_status(create_policy(), authorization=authorization) == status


def test_an_empty_token_is_an_error(monkeypatch):
    monkeypatch.setenv("FTKIT_TOKEN", "")
    with pytest.raises(OptionError, match="not empty"):
        create_policy()


def test_a_public_address_without_a_token_warns():
    with pytest.warns(FtkitWarning, match="FTKIT_TOKEN is not set"):
        create_policy("0.0.0.0")


@pytest.mark.filterwarnings("error")
def test_a_public_address_with_a_token_accepts_any_name(monkeypatch):
    monkeypatch.setenv("FTKIT_TOKEN", "abc")
    assert get_status(create_policy("0.0.0.0"), host="a.test", authorization="Bearer abc") == 200


def test_an_empty_host_does_not_mean_all_addresses():
    with pytest.raises(OptionError, match="-host needs an address"):
        parse_options(ServingOptions, {"host": ""})
