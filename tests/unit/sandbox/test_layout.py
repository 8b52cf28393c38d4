from dispatcher.sandbox.layout import DEMO


def local_queues(objects):
    return {each["metadata"]["name"] for each in objects if each["kind"] == "LocalQueue"}


def test_the_demo_leaves_the_queue_of_kueues_samples_to_them_on_the_manager_alone():
    kubeconfigs = {worker.name: "" for worker in DEMO.workers}

    assert local_queues(DEMO.on_manager(kubeconfigs)) == {"demo"}
    for worker in DEMO.workers:
        assert local_queues(DEMO.on_worker(worker)) == {"demo", "user-queue"}
