from base64 import b64decode

import pytest

from dispatcher.fleet.access import safe_rest_config
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.tools.membership.account import Token
from dispatcher.tools.membership.kubeconfig import WorkerAddress

TOKEN = Token("issued", b"pods\n")
OWN = RestConfig("https://outside", Credentials("admin"), b"users\n", "name", "http://proxy")
ISSUED = Credentials("issued")


def stored_config(address, stored=None):
    secret = address.secret_for("oslo", TOKEN, stored)
    return safe_rest_config(b64decode(secret["data"]["kubeconfig"]))


@pytest.mark.parametrize("server", [None, "https://outside/"])
def test_the_manager_goes_the_users_way_with_its_own_token(server):
    expected = RestConfig(OWN.server, ISSUED, OWN.ca, OWN.tls_server_name, OWN.proxy)

    assert stored_config(WorkerAddress(OWN, server)) == expected


def test_another_address_has_no_proxy_and_either_authority_unless_one_is_given():
    assert stored_config(WorkerAddress(OWN, "https://in")) == RestConfig(
        "https://in", ISSUED, b"users\npods\n"
    )
    assert stored_config(WorkerAddress(OWN, "https://in", b"given")).ca == b"given"


def test_the_manager_verifies_though_the_user_does_not():
    careless = RestConfig("https://outside", verify_tls=False)

    assert stored_config(WorkerAddress(careless)) == RestConfig("https://outside", ISSUED, TOKEN.ca)


def test_an_earlier_address_stays_with_a_new_token_and_a_damaged_secret_is_replaced():
    earlier = WorkerAddress(OWN, "https://in").secret_for("oslo", Token("revoked", b""), None)

    assert stored_config(WorkerAddress(OWN), earlier) == RestConfig("https://in", ISSUED, OWN.ca)
    assert stored_config(WorkerAddress(OWN), {"data": {}}).server == OWN.server
