import asyncio

import pytest
import yaml
from structlog.testing import capture_logs

from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import find_rest_config
from tests.support.proxies import Proxy
from tests.unit.kube.credentials import Issuer, id_token, kubeconfig, save


@pytest.fixture
async def signed_in(serve, authority, tmp_path, bare_environment):
    """An issuer, and a function that saves a kubeconfig whose ID token has expired."""
    issuer = Issuer()
    url = await serve(issuer, authority.server("127.0.0.1", "issuer.test"))

    def write(host="127.0.0.1", **config):
        user = issuer.user(url.replace("127.0.0.1", host), authority.pem, **config)
        return save(tmp_path / "config", kubeconfig({"server": "https://a.test"}, user))

    return issuer, write


async def token_of(rest_config):
    return (await rest_config.credential_cache.get()).token


async def test_a_valid_token_is_used_until_shortly_before_it_expires(signed_in):
    issuer, write = signed_in
    token = id_token(1000)

    credentials, lifetime = await find_rest_config(write(**{"id-token": token})).credentials.fetch()

    assert (credentials.token, issuer.issued) == (token, [])
    assert 900 < lifetime < 1000


async def test_a_renewal_changes_only_the_tokens_in_the_file_and_is_shared(signed_in, tmp_path):
    issuer, write = signed_in
    file, link = write(), tmp_path / "link"
    file.chmod(0o640)
    link.symlink_to(file)
    expected, one, other = (
        yaml.safe_load(file.read_text()),
        find_rest_config(link),
        find_rest_config(link),
    )

    tokens = [*await asyncio.gather(token_of(one), token_of(one)), await token_of(other)]

    assert tokens == issuer.issued * 3
    config = expected["users"][0]["user"]["auth-provider"]["config"]
    config |= {"id-token": tokens[0], "refresh-token": issuer.refresh_token}
    assert yaml.safe_load(file.read_text()) == expected
    assert (file.stat().st_mode & 0o777, link.is_symlink()) == (0o640, True)
    assert sorted(tmp_path.iterdir()) == [file, link]
    assert find_rest_config(link) == one


async def test_tokens_that_cannot_be_saved_are_kept_in_memory(signed_in, tmp_path):
    issuer, write = signed_in
    file = write()
    before, source = file.read_text(), find_rest_config(file).credentials
    (lock := tmp_path / "config.lock").touch()

    with capture_logs() as logs:
        tokens = [(await source.fetch())[0].token for _ in range(2)]

    assert tokens == issuer.issued * 2
    assert (file.read_text(), lock.exists()) == (before, True)
    assert [entry["cause"] for entry in logs] == [f"cannot write {lock}: File exists"]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_the_issuer_is_reached_through_the_proxy(signed_in, monkeypatch, scheme):
    issuer, write = signed_in
    async with Proxy(scheme).listening() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url())
        assert [await token_of(find_rest_config(write("issuer.test")))] == issuer.issued

    with pytest.raises(BadCredentials, match="the request failed"):
        await token_of(find_rest_config(write("issuer.test")))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"refresh-token": "s3cr3t"}, "it answered HTTP 400; sign in again"),
        ({"refresh-token": None}, "there is no refresh-token; sign in again"),
        ({"id-token": "s3cr3t"}, "not a JWT"),
        ({"idp-certificate-authority-data": None}, "its certificate cannot be verified"),
        ({"idp-certificate-authority": "absent"}, "cannot read .*absent"),
        ({"client-id": None}, "auth-provider.client-id is missing or malformed"),
    ],
)
async def test_a_failure_names_its_cause(signed_in, config, message):
    _, write = signed_in
    with pytest.raises(BadCredentials, match=message) as caught:
        await token_of(find_rest_config(write(**config)))
    assert "s3cr3t" not in str(caught.value)
