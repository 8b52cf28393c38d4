import json

import anyio

from dispatcher.estimator_server.run import follow_kubeconfig
from dispatcher.kube.kubeconfig import find_rest_config
from tests.support.waiting import eventually


def kubeconfig(token, server="https://oslo.invalid", **cluster):
    return json.dumps(
        {
            "current-context": "oslo",
            "contexts": [{"name": "oslo", "context": {"cluster": "oslo", "user": "oslo"}}],
            "clusters": [{"name": "oslo", "cluster": {"server": server, **cluster}}],
            "users": [{"name": "oslo", "user": {"token": token}}],
        }
    )


async def test_credentials_are_swapped_in_place_and_another_server_is_ignored(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("dispatcher.estimator_server.run.REREAD_SECONDS", 0)
    file, served, stopped = tmp_path / "kubeconfig", [], []
    elsewhere = kubeconfig("other", "https://lima.invalid")
    texts = [kubeconfig("old"), kubeconfig("old"), "{", "", elsewhere, kubeconfig("new")]

    def find():
        file.write_text(texts.pop(0) if len(texts) > 1 else texts[0])
        return find_rest_config(file)

    async def serve(rest_config):
        served.append(rest_config)
        try:
            await anyio.sleep_forever()
        finally:
            stopped.append(rest_config)

    async def tokens():
        return [(await each.credential_cache.get()).token for each in served]

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow_kubeconfig, find, serve)
        assert await eventually(tokens, lambda each: "new" in each) == ["new"]
        assert not stopped

        texts[0] = kubeconfig("newer", **{"tls-server-name": "oslo"})
        assert await eventually(tokens, lambda each: "newer" in each) == ["new", "newer"]
        assert stopped == served[:1]
        tasks.cancel_scope.cancel()
