import asyncio
import random

import anyio
import pytest

from dispatcher import listener
from dispatcher.fleet.outage import CONNECTION_FAILED, UNAUTHORIZED, WRONG_CLUSTER, Outage
from dispatcher.kube import transport
from dispatcher.serve.kubelet import endpoint
from dispatcher.serve.kubelet.limits import Pacer
from tests.support.waiting import eventually
from tests.unit.serve.kubelet.rig import EXEC, LOG, SPDY, SWITCHED, Rig, chunk, whole

CONTENT = random.Random(0).randbytes(3 << 20)
either_kind = pytest.mark.parametrize("opening", [Rig.follow, Rig.shell])


async def fill(writer, piece):
    """Writes until nothing more is taken. Returns how many pieces that was."""
    for count in range(1, (64 << 20) // len(piece)):
        writer.write(piece)
        with anyio.move_on_after(0.3) as waiting:
            await writer.drain()
        if waiting.cancelled_caught:
            return count
    pytest.fail("all of it was taken")


async def test_a_line_is_passed_on_as_it_comes_and_the_end_is_marked(rig):
    near, far = await rig.follow()

    for content in b"one\n", b"two\n", b"":
        far.writer.write(chunk(content))
        assert await near.reader.readuntil(chunk(content)) == chunk(content)


async def test_a_log_that_breaks_off_is_not_marked_as_whole(rig):
    near, far = await rig.follow()

    far.writer.transport.abort()

    assert await near.until_closed() == b""
    await rig.has_open(0)


@either_kind
@pytest.mark.parametrize("size", [10, 140_000])
async def test_the_end_is_kept_if_the_worker_closes_during_a_pause(rig, monkeypatch, opening, size):
    resumed = asyncio.Event()
    monkeypatch.setattr(Pacer, "pause_after", lambda *_, **__: resumed.wait())
    near, far = await opening(rig)
    far.writer.write(chunk(b"first"))
    await near.reader.readuntil(b"first")

    for content in b"x" * size, b"last":
        far.writer.write(chunk(content))
        await rig.ask("/healthz")  # meanwhile, the endpoint reads all that it will
    far.writer.transport.abort()
    await rig.ask("/healthz")
    resumed.set()

    assert (await near.until_closed()).endswith(b"last\r\n")


async def test_a_pod_that_has_no_node_on_its_worker_has_an_empty_log(rig):
    rig.answer = whole(204, b"")

    assert await rig.ask(LOG) == (200, "")


async def test_a_long_log_is_whole(rig):
    text = CONTENT.hex()
    rig.answer = whole(200, text.encode())

    assert await rig.ask(LOG) == (200, text)
    await rig.has_open(0)


async def test_bytes_pass_both_ways_at_once(rig):
    rig.answer = SWITCHED + b"early"
    near, far = await rig.open(EXEC, SPDY, "POST")

    near.writer.write(CONTENT)
    far.writer.write(CONTENT[::-1])

    assert await far.reader.readexactly(len(CONTENT)) == CONTENT
    assert await near.reader.readexactly(5 + len(CONTENT)) == b"early" + CONTENT[::-1]


@pytest.mark.parametrize("order", [1, -1], ids=["caller", "worker"])
@pytest.mark.parametrize("size", [1, 200_000, 400_000, len(CONTENT)])
async def test_what_is_sent_just_before_a_close_arrives(rig, order, size):
    sender, receiver = (await rig.shell())[::order]
    receiver.writer.transport.set_read_buffer_limits(1, 0)
    sender.writer.transport.set_write_buffer_limits(1, 0)

    async def send():
        sender.writer.write(CONTENT[:size])
        await sender.writer.drain()
        sender.writer.close()

    assert (await asyncio.gather(receiver.until_closed(), send()))[0] == CONTENT[:size]
    await rig.has_open(0)


@pytest.mark.parametrize(("opening", "order"), [(Rig.follow, -1), (Rig.shell, -1), (Rig.shell, 1)])
async def test_a_reader_that_stalls_holds_up_its_writer_and_no_one_else(rig, opening, order):
    sender, receiver = (await opening(rig))[::order]
    piece = chunk(b"x" * (1 << 16))

    count = await fill(sender.writer, piece)

    assert count * len(piece) < 16 << 20  # nearly all in the sockets of this test's two ends
    assert await rig.follow()
    sender.writer.write(chunk(b"!"))
    received = bytearray()
    while b"!" not in received[-8:]:
        received += await receiver.reader.read(1 << 20)
    assert received.count(b"x") == count << 16


@either_kind
async def test_a_caller_that_goes_away_closes_the_workers_stream(rig, opening):
    near, far = await opening(rig)
    await rig.has_open(1)

    near.writer.transport.abort()

    assert await far.until_closed() == b""
    await rig.has_open(0)


@either_kind
async def test_shutting_down_ends_both_sides_without_waiting(start, monkeypatch, opening):
    monkeypatch.setattr(listener, "_DRAIN_SECONDS", 3600)
    rig = await start()
    near, far = await opening(rig)

    await rig.listener.aclose()

    assert (await near.until_closed(), await far.until_closed()) == (b"", b"")


@either_kind
async def test_a_stream_outlives_the_client_that_opened_it(rig, opening):
    near, far = await opening(rig)

    await rig.client.__aexit__()
    far.writer.write(chunk(b"still here"))

    await near.reader.readuntil(b"still here")


@pytest.mark.parametrize(
    "outage",
    [
        Outage(CONNECTION_FAILED, "", silent_since=-endpoint.SILENT_WORKER_SECONDS),
        Outage(CONNECTION_FAILED, "", is_dead=True),
        Outage(WRONG_CLUSTER, ""),
    ],
)
async def test_only_a_lost_worker_ends_its_streams(rig, monkeypatch, outage):
    monkeypatch.setattr(endpoint, "CHECK_WORKERS_SECONDS", 0.001)
    ends = [*await rig.follow(), *await rig.shell()]
    seen = []
    outages = [None, Outage(UNAUTHORIZED, ""), Outage(CONNECTION_FAILED, "", anyio.current_time())]

    def next_outage(*_):
        seen.append(rig.metric("dispatcher_open_streams"))
        return outages.pop() if outages else outage

    rig.outage = next_outage
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rig.endpoint.end_streams_of_lost_workers)
        assert [await each.until_closed() for each in ends] == [b""] * 4
        tasks.cancel_scope.cancel()
    assert seen[:4] == [2] * 4


async def test_streams_take_none_of_the_clients_requests(start, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REQUESTS_IN_FLIGHT", 1)
    rig = await start()

    async with rig.client._transport._reads, rig.client._transport._writes:
        await rig.follow()
        await rig.shell()

    await rig.has_open(2)


async def test_streams_past_a_limit_are_refused_until_one_closes(start):
    rig = await start(maxStreams=3, maxStreamsPerNamespace=2)
    elsewhere = "/containerLogs/other/shown/main"
    near, _ = await rig.follow()
    await rig.shell()

    assert await rig.ask(LOG) == (
        403,
        "too many logs, shells and port-forwards are open in namespace team; the limit is 2. "
        "Close one, or have the dispatcher's remotePods.maxStreamsPerNamespace raised",
    )
    await rig.follow(elsewhere)
    assert "in this cluster; the limit is 3" in (await rig.ask(elsewhere))[1]
    assert len(rig.streams) == 3
    assert rig.metric("dispatcher_refused_streams_total", reason="Limit") == 2

    near.writer.close()
    rig.answer = whole(200, b"a line\n")
    await eventually(lambda: rig.ask(LOG), lambda answer: answer == (200, "a line\n"))
