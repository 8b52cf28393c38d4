import socket

import pytest
from aiohttp import web

from dispatcher.fleet.outage import is_silence, reason_for
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import ApiError, BadCredentials, KubeError
from dispatcher.kube.proxy import proxy_for
from dispatcher.kube.resources import JOBS
from tests.support.proxies import Proxy
from tests.unit.kube.credentials import who_am_i
from tests.unit.kube.objects import thing

pytestmark = pytest.mark.usefixtures("bare_environment")


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("", "localhost 127.0.0.9 [::1]", "a.test 10.0.0.1"),
        ("A.test", "a.test b.A.test a.test:6443", "ba.test a.test.org"),
        (".a.test", "b.a.test", "a.test"),
        ("*.a.test", "b.a.test", "a.test"),
        ("a.test:443", "a.test b.a.test", "a.test:6443"),
        (" 10.96.0.0/12 ,fd00::/8", "10.96.0.1 [fd00::1]", "10.0.0.1 a.test"),
        ("10.0.0.1,fd00::1,[fd00::2]:6443", "10.0.0.1 [fd00::1] [fd00::2]:6443", "[fd00::2]"),
        ("0.1", "", "10.0.0.1"),
        (",:443,a:b,[,10.0.0.0/99,a.test", "a.test", "b.test 10.0.0.1"),
        ("a.test,*", "b.test 10.0.0.1", ""),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)

    hosts = [*exempt.split(), *proxied.split()]
    assert [host for host in hosts if proxy_for(f"https://{host}")] == proxied.split()


def test_the_kubeconfig_comes_first_and_then_upper_case(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://upper.test")
    monkeypatch.setenv("https_proxy", "http://lower.test")
    assert proxy_for("https://a.test").url.host == "upper.test"
    assert proxy_for("http://a.test") is None
    monkeypatch.setenv("NO_PROXY", "*")
    assert proxy_for("https://a.test", "socks5://own.test").url.host == "own.test"


@pytest.mark.parametrize("url", ["ftp://me:s3cr3t@proxy.test", "http://me:s3cr3t@proxy.test:x"])
def test_a_malformed_proxy_is_named_and_not_quoted(monkeypatch, url):
    monkeypatch.setenv("HTTPS_PROXY", url)
    with pytest.raises(BadCredentials, match=r"^HTTPS_PROXY is not an http://, https:// or socks5"):
        proxy_for("https://a.test")


async def failure(rest_config):
    async with Client(rest_config) as client:
        with pytest.raises(KubeError) as caught:
            await client.version()
    assert "s3cr3t" not in str(caught.value)
    return reason_for(caught.value), is_silence(caught.value)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_server_is_silent_only_if_the_fault_may_be_on_its_side(
    serve, authority, monkeypatch, scheme
):
    url = await serve(who_am_i, authority.server("127.0.0.1"))
    silent, ours = ("ClientConnectionFailed", True), ("ProxyFailed", False)

    async with Proxy(scheme, login="me:s3cr3t").listening() as proxy:
        assert await failure(RestConfig(url, proxy=proxy.url("you:s3cr3t"))) == ours
        assert await failure(RestConfig(url, proxy=proxy.url())) == ("UntrustedCertificate", False)
        with socket.socket() as dead:
            dead.bind(("127.0.0.1", 0))
            server = f"https://127.0.0.1:{dead.getsockname()[1]}"
            assert await failure(RestConfig(server, proxy=proxy.url())) == silent

    assert await failure(RestConfig(url, proxy=proxy.url())) == silent
    monkeypatch.setenv("HTTPS_PROXY", proxy.url())
    assert await failure(RestConfig("https://api.test")) == ours
    async with Client(RestConfig("https://api.test")) as client:
        with pytest.raises(KubeError, match=f"the proxy {proxy.address}, from HTTPS_PROXY, takes"):
            await client.version()


async def test_a_front_end_that_redirects_loses_no_write_and_is_not_silent(serve):
    async def front_end(request):
        if request.path == "/sign-in":
            return web.json_response({})
        location = "/version" if request.method == "GET" else "/sign-in"
        return web.Response(status=302, headers={"Location": location})

    url = await serve(front_end)
    async with Client(RestConfig(url)) as client:
        with pytest.raises(ApiError, match="a write was redirected with HTTP 302"):
            await client.create(JOBS, thing("a", 1))
    assert await failure(RestConfig(url)) == ("ServerNotReady", False)
