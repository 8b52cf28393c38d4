import pytest

from dispatcher.fleet.outage import is_silence
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import BadCredentials, KubeError, Unreachable, Untrusted
from dispatcher.kube.proxy import proxy_for
from tests.support.proxies import Proxy
from tests.unit.kube.credentials import who_am_i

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
    assert proxy_for("https://a.test").host == "upper.test"
    assert proxy_for("http://a.test") is None
    monkeypatch.setenv("NO_PROXY", "*")
    assert proxy_for("https://a.test", "socks5://own.test").host == "own.test"


@pytest.mark.parametrize("url", ["ftp://me:s3cr3t@proxy.test", "http://me:s3cr3t@proxy.test:x"])
def test_a_malformed_proxy_is_named_and_not_quoted(monkeypatch, url):
    monkeypatch.setenv("HTTPS_PROXY", url)
    with pytest.raises(BadCredentials, match=r"^HTTPS_PROXY is not an http://, https:// or socks5"):
        proxy_for("https://a.test")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxys_refusal_does_not_pass_for_the_servers_silence(serve, authority, scheme):
    url = await serve(who_am_i, authority.server("127.0.0.1"))

    async def failure(proxy_url, ca=authority.pem):
        async with Client(Endpoint(url, ca=ca, proxy=proxy_url)) as client:
            with pytest.raises(KubeError) as caught:
                await client.version()
        assert "s3cr3t" not in str(caught.value)
        return caught.value

    async with Proxy(scheme, login="me:s3cr3t").listening() as proxy:
        refusal = await failure(proxy.url("you:s3cr3t"))
        assert "proxy for" in str(refusal)
        assert not is_silence(refusal)
        assert isinstance(await failure(proxy.url(), ca=b""), Untrusted)
    closed = await failure(proxy.url())
    assert (type(closed), str(closed)) == (Unreachable, f"cannot connect to the proxy for {url}")
