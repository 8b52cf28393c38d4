"""The limits on events, in virtual time."""

from asyncio import sleep

import anyio
import pytest
from structlog.testing import capture_logs

from dispatcher.controllers.monitoring import events
from dispatcher.controllers.monitoring.events import MAX_NOTE_BYTES, Event, Reason, Reference
from dispatcher.kube.errors import AlreadyExists, Forbidden, Unreachable
from dispatcher.kube.resources import ObjectKey
from dispatcher.telemetry.metrics import Metrics
from tests.support.metrics import Scrape
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime


class Server:
    def __init__(self, *errors):
        self.errors, self.asked, self.events = list(errors), [], []
        self.metrics = Metrics(elects_leader=False)
        self.recorder = events.Recorder(self, self.metrics)

    async def create(self, _resource, body):
        self.asked.append(body["metadata"]["name"])
        if self.errors:
            raise self.errors.pop(0)
        self.events.append(body)

    @property
    def retries(self):
        return [each["note"] for each in self.events]

    def count(self, result):
        return Scrape.of(self.metrics).sum("dispatcher_events_total", result=result)


def reference(name, kind="Workload"):
    return Reference("v1", kind, ObjectKey("team", name), f"{kind} {name}")


def event(note, reason=Reason.WAITING, *, about="train", **more):
    return Event(reference(about), reason, note, **more)


async def test_a_repeat_is_left_out_unless_it_happened_anew_or_long_after():
    server = Server()
    async with running(server.recorder.run()):
        for occurrence in (0, 0, 1, 0):
            server.recorder.record(event("full", occurrence=occurrence))
        await sleep(1)
        assert (server.count("written"), server.count("suppressed")) == (2, 2)

        await sleep(events.REPEAT_SECONDS)
        server.recorder.record(event("full", occurrence=0))
        await sleep(1)
        assert server.count("written") == 3


async def test_repeats_of_other_news_neither_delay_nor_displace_any_event(monkeypatch):
    monkeypatch.setattr(events, "MAX_QUEUED", 2)
    monkeypatch.setattr(events, "DELAY_SECONDS", 0)
    server = Server()
    for name in "abc":
        server.recorder.record_last(event(f"repeat {name}", Reason.MULTIKUEUE, about=name))
    server.recorder.record_later(event("delayed", about="d"))
    for name in "ef":
        server.recorder.record(event(name, Reason.DISPATCHED, about=name))

    async with running(server.recorder.run()):
        await sleep(1)

    assert server.retries == ["e", "f", "delayed", "repeat a", "repeat b"]


async def test_of_a_long_burst_of_waiting_jobs_only_the_first_few_get_an_event():
    server = Server()
    async with running(server.recorder.run()):
        for name in [*map(str, range(300)), "later"]:
            await sleep(events.DELAY_SECONDS if name == "later" else 0.2)
            server.recorder.record_later(event(name, about=name), if_few=True)
        await sleep(60)

    assert server.retries == [*map(str, range(events.FEW_DELAYED)), "later"]


async def test_an_hour_of_changing_causes_makes_few_events_and_does_not_hide_its_end():
    server = Server()
    async with running(server.recorder.run()):
        for second in range(0, 3600, 5):
            server.recorder.record_later(event(f"cause {second}"))
            await sleep(5)
        server.recorder.record(event("at last", Reason.DISPATCHED))
        await sleep(60)

    assert len(server.retries) == events.BURST + 5 + 1
    assert server.retries[-1] == "at last"


@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        (1, ["Dispatched Job", "Dispatched Workload"]),
        (60, ["Waiting Workload", "Waiting Job", "Dispatched Job", "Dispatched Workload"]),
    ],
)
async def test_the_job_itself_hears_first_where_it_runs(wait, expected):
    server, job = Server(), reference("train", "Job")
    async with running(server.recorder.run()):
        server.recorder.record_later(event("replaced", related=job))
        server.recorder.record_later(event("full", related=job))
        await sleep(wait)
        server.recorder.record(event("", Reason.DISPATCHED, related=job), is_routine=True)
        await sleep(60)

    assert [f"{each['reason']} {each['regarding']['kind']}" for each in server.events] == expected
    assert "replaced" not in server.retries


async def test_a_crowd_of_waiting_jobs_is_bounded_and_paced_and_delays_no_other_news():
    server = Server()
    async with running(server.recorder.run()):
        for number in range(events.MAX_QUEUED + 7):
            server.recorder.record_later(event("full", about=f"job{number}"))
        await sleep(events.DELAY_SECONDS + 2)
        written = len(server.events)
        server.recorder.record(event("news", Reason.REJECTED))
        await sleep(1)

    assert server.count("dropped") == 7
    assert 0 < written <= 2 * events.WRITES_PER_SECOND + 1
    assert server.retries[written] == "news"


async def test_the_queue_is_bounded_while_nothing_is_written():
    server = Server()
    for number in range(events.MAX_QUEUED + 3):
        server.recorder.record(event("full", about=f"job{number}"))

    assert server.count("dropped") == 3


async def test_a_write_without_an_answer_is_repeated_under_the_same_name():
    server = Server(Unreachable("silence"), AlreadyExists(409, "it landed"))
    async with running(server.recorder.run()):
        server.recorder.record(event("full"))
        await sleep(60)

    assert server.asked == [server.asked[0]] * 2
    assert server.count("written") == 1


async def test_failures_end_nothing_and_a_missing_permission_is_logged_once():
    closing = Forbidden(403, "namespace team is being terminated")
    silence = [Unreachable("silence")] * events.TRIES
    server = Server(closing, *[Forbidden(403, "no")] * 3, *silence, ValueError())
    with capture_logs() as logs:
        async with running(server.recorder.run()):
            for number in range(7):
                server.recorder.record(event(f"note {number}", about=f"job{number}"))
            await sleep(60)

    assert (server.count("failed"), server.retries) == (6, ["note 6"])
    [told] = [entry for entry in logs if "grant create on events.events.k8s.io" in entry["event"]]
    assert told["error"] == "no"


async def test_the_objects_that_were_quiet_longest_are_forgotten(monkeypatch):
    monkeypatch.setattr(events, "MAX_OBJECTS", 2)
    allowed = events.SpamFilter()
    for name in "abac":
        allowed.take(event("full", about=name), anyio.current_time())

    repeats = [allowed.take(event("full", about=name), anyio.current_time()) for name in "acb"]
    assert repeats == [False, False, True]


@pytest.mark.parametrize("letter", ["x", "é", "🙂", "\ud800"], ids=ascii)
async def test_a_long_note_and_a_long_name_are_cut_to_fit(letter):
    body = event(letter * 2000, about="a." * 126 + "a").as_json("host")

    assert MAX_NOTE_BYTES - 4 < len(body["note"].encode()) <= MAX_NOTE_BYTES
    assert len(body["metadata"]["name"]) <= 253
    assert ".." not in body["metadata"]["name"]
