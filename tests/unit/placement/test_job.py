from dispatcher.placement import Job
from tests.unit.placement.objects import job, pod_set, workload


def test_a_job_requests_the_sum_of_its_pods():
    assert job(pod_sets=[pod_set(count=3), pod_set({"cpu": 2})]).requests == {"cpu": 5000}


def test_the_jobs_own_metadata_wins_over_the_workloads():
    view = Job.from_workload(workload("job-x-1"), metadata={"name": "x", "labels": {"a": "b"}})
    assert (view.name, view.key.name, view.labels) == ("x", "job-x-1", {"a": "b"})


def test_jobs_share_a_signature_only_if_quota_treats_them_alike():
    assert job("a").signature == job("b", priority=5).signature
    assert job().signature != job(cpu=2).signature
    assert job().signature != job(pod_sets=[pod_set(nodeSelector={"zone": "a"})]).signature


def test_a_bad_quantity_is_the_jobs_problem():
    assert "'lots' is not a quantity" in job(cpu="lots").problem
