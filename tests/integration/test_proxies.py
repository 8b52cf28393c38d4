"""A fleet that can be reached only through proxies."""

import os

import yaml

from tests.support.dispatchers import run_command
from tests.support.outcomes import completes, start_running
from tests.support.proxies import Proxy
from tests.support.roles import set_secret


def under_name(site, host, user=(), **cluster):
    """The site's kubeconfig, with a host that only the proxies can resolve."""
    document = yaml.safe_load(site.link.kubeconfig)
    settings = document["clusters"][0]["cluster"]
    server = settings["server"].replace("127.0.0.1", host)
    settings |= {"server": server, "tls-server-name": "127.0.0.1", **cluster}
    document["users"][0]["user"].update(user)
    return yaml.safe_dump(document)


async def test_jobs_run_through_the_environments_proxy_and_a_workers_own(fleet, hold):
    shared = await hold(Proxy("http", login="me:pw").listening())
    own = await hold(Proxy("socks5").listening())
    first, second = fleet.workers.values()
    admin = {"as": "someone", "as-groups": ["unknown", "system:masters"]}
    await set_secret(fleet, first, under_name(first, "first.test", admin))
    await set_secret(fleet, second, under_name(second, "second.test", **{"proxy-url": own.url()}))
    manager = under_name(fleet.manager, "manager.test")
    env = os.environ | {"HTTPS_PROXY": shared.url(), "NO_PROXY": "other.test"}

    async with run_command(fleet, kubeconfig=manager, env=env):
        for site in first, second:
            pinned = {"multicluster-dispatcher.dev/clusters": site.name}
            job, chosen = await start_running(fleet, annotations=pinned)
            assert chosen is site
            await completes(fleet, site, job)

    assert (set(shared.asked), set(own.asked)) == ({"manager.test", "first.test"}, {"second.test"})
