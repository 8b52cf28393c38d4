import pytest

from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import ReloadingTls, TlsFiles
from tests.unit.kube.credentials import Authority


@pytest.fixture
def files(tmp_path):
    paths = (tmp_path / name for name in ("tls.crt", "tls.key", "ca.crt"))
    files = TlsFiles(*paths, certificate_setting="--cert", authority_setting="--ca")
    authority = Authority()
    pair = authority.credentials()
    files.certificate.write_bytes(pair.certificate)
    files.key.write_bytes(pair.key)
    files.authority.write_bytes(authority.pem)
    return files


def test_the_old_pair_stays_until_both_new_files_are_there(files):
    tls, new = ReloadingTls(files), Authority().credentials()
    old = tls.current
    assert not tls.reload()

    files.certificate.write_bytes(new.certificate)
    assert not tls.reload()
    assert tls.current is old

    files.key.write_bytes(new.key)
    assert tls.reload()
    assert (tls.current.certificate, tls.current.key) == (new.certificate, new.key)
    assert "PRIVATE" not in repr(tls.current)


@pytest.mark.parametrize(("name", "setting"), [("key", "--cert"), ("authority", "--ca")])
def test_a_bad_or_missing_file_is_named_with_its_setting(files, name, setting):
    file = getattr(files, name)

    file.write_text("not PEM")
    with pytest.raises(ConfigurationError, match=f"{file.name} .* PEM form.*Check {setting}$"):
        files.load()

    file.unlink()
    with pytest.raises(ConfigurationError, match=f"cannot read .*{file.name}.*Check {setting}$"):
        files.load()
