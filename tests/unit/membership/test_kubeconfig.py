from base64 import b64decode

import pytest

from dispatcher.app.membership.account import Token
from dispatcher.app.membership.kubeconfig import Directions
from dispatcher.fleet.safety import safe_endpoint
from dispatcher.kube.credentials import Credentials, Endpoint

TOKEN = Token("issued", b"pods\n")
OWN = Endpoint("https://outside", Credentials("admin"), b"users\n", "name", "http://proxy")
ISSUED = Credentials("issued")


def way(directions, stored=None):
    secret = directions.secret_for("oslo", TOKEN, stored)
    return safe_endpoint(b64decode(secret["data"]["kubeconfig"]))


@pytest.mark.parametrize("server", [None, "https://outside/"])
def test_the_manager_goes_the_users_way_with_its_own_token(server):
    expected = Endpoint(OWN.server, ISSUED, OWN.ca, OWN.tls_server_name, OWN.proxy)

    assert way(Directions(OWN, server)) == expected


def test_another_address_has_no_proxy_and_either_authority_unless_one_is_given():
    assert way(Directions(OWN, "https://in")) == Endpoint("https://in", ISSUED, b"users\npods\n")
    assert way(Directions(OWN, "https://in", b"given")).ca == b"given"


def test_the_manager_verifies_though_the_user_does_not():
    careless = Endpoint("https://outside", verify_tls=False)

    assert way(Directions(careless)) == Endpoint("https://outside", ISSUED, TOKEN.ca)


def test_an_earlier_address_stays_with_a_new_token_and_a_damaged_secret_is_replaced():
    earlier = Directions(OWN, "https://in").secret_for("oslo", Token("revoked", b""), None)

    assert way(Directions(OWN), earlier) == Endpoint("https://in", ISSUED, OWN.ca)
    assert way(Directions(OWN), {"data": {}}).server == OWN.server
