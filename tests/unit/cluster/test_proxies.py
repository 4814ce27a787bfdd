"""Which proxy is used for the API server. Nothing here opens a connection."""

import os

import pytest
import yaml

from admission.cluster.credentials import load_credentials
from admission.cluster.errors import ClusterError

PROXY = "http://proxy.test:3128"


@pytest.fixture
def proxy_of(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def load(address, cluster=None, **variables):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"https://{address}", **(cluster or {})}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
            "users": [],
        }
        (path := tmp_path / "config").write_text(yaml.safe_dump(config))
        for name, value in (variables | {"KUBECONFIG": str(path)}).items():
            monkeypatch.setenv(name, value)
        return load_credentials(None).proxy

    return load


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.96.0.0/12", ["10.96.0.1", "10.111.0.1:6443", "[::ffff:10.96.0.1]"], ["10.112.0.1", "[fd00::1]"]),
        ("other.test, 10.96.0.7/12 ,", ["10.96.0.1"], ["api.test"]),
        ("fd00::/8", ["[fd00:10::1]:443"], ["[2001:db8::1]", "10.96.0.1"]),
        ("10.96.0.1", ["10.96.0.1:6443"], ["110.96.0.1"]),
        ("10.96.0.1:443", ["10.96.0.1"], ["10.96.0.1:6443"]),
        ("FD00:0::1", ["[fd00::1]:6443"], ["[fd00::2]"]),
        ("[fd00::1]:6443", ["[fd00::1]:6443"], ["[fd00::1]"]),
        ("Corp.test", ["corp.test", "API.corp.test:6443"], ["mycorp.test"]),
        (".corp.test", ["api.corp.test"], ["corp.test"]),
        ("*.corp.test:6443", ["api.corp.test:6443"], ["api.corp.test", "corp.test:6443"]),
        ("other.test,*", ["api.test", "10.96.0.1"], []),
        ("", ["localhost:6443", "127.0.0.2", "[::1]:6443"], ["api.test"]),
        ("10.0.0.0/99,:443,/,[,0.1", [], ["10.0.0.1", "api.test"]),
    ],
)
def test_no_proxy(proxy_of, no_proxy, direct, proxied):
    found = {each: proxy_of(each, HTTPS_PROXY=PROXY, NO_PROXY=no_proxy) for each in direct + proxied}
    assert found == dict.fromkeys(direct) | dict.fromkeys(proxied, PROXY)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"https_proxy": "proxy.test:3128"}, PROXY),
        ({"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ({"HTTPS_PROXY": PROXY, "no_proxy": "api.test"}, None),
        ({"HTTPS_PROXY": PROXY, "no_proxy": "api.test", "NO_PROXY": "other.test"}, PROXY),
    ],
)
def test_which_variables_count(proxy_of, variables, expected):
    assert proxy_of("api.test", **variables) == expected


def test_the_kubeconfigs_own_proxy_is_always_used(proxy_of):
    assert proxy_of("127.0.0.1", {"proxy-url": PROXY}, HTTPS_PROXY="other.test", NO_PROXY="*") == PROXY


def test_a_socks_proxy_is_refused_without_showing_its_password(proxy_of):
    with pytest.raises(ClusterError, match="add the server to NO_PROXY") as raised:
        proxy_of("api.test", HTTPS_PROXY="socks5://me:secret@proxy.test")
    assert "secret" not in str(raised.value)
