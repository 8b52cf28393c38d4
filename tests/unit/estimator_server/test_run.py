import json

import anyio

from dispatcher.estimator_server.run import follow_kubeconfig
from dispatcher.kube.kubeconfig import find_rest_config
from tests.support.waiting import eventually


def kubeconfig(token, server="https://oslo.invalid"):
    return json.dumps(
        {
            "current-context": "oslo",
            "contexts": [{"name": "oslo", "context": {"cluster": "oslo", "user": "oslo"}}],
            "clusters": [{"name": "oslo", "cluster": {"server": server}}],
            "users": [{"name": "oslo", "user": {"token": token}}],
        }
    )


async def test_only_new_credentials_for_the_same_server_start_the_server_afresh(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("dispatcher.estimator_server.run.REREAD_SECONDS", 0)
    file, events = tmp_path / "kubeconfig", []
    elsewhere = kubeconfig("other", "https://lima.invalid")
    texts = iter([kubeconfig("old"), kubeconfig("old"), "{", "", elsewhere])

    def find():
        file.write_text(next(texts, kubeconfig("new")))
        return find_rest_config(file)

    async def serve(rest_config):
        credentials, _ = await rest_config.credentials.fetch()
        events.append(credentials.token)
        try:
            await anyio.sleep_forever()
        finally:
            events.append("stopped")

    async def seen():
        return events

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow_kubeconfig, find, serve)
        assert await eventually(seen, lambda each: "new" in each) == ["old", "stopped", "new"]
        tasks.cancel_scope.cancel()
