"""A real dispatcher's peak memory, against the API stub."""

from tests.benchmarks.test_scale import CALM_SECONDS, start_rig

JOBS = 20
WORKERS = 1


async def test_twenty_waiting_jobs_of_a_megabyte_take_less_than_300_mb():
    """Short strings take 14 times their JSON when unpacked. The jobs come in a list, at a start."""
    async with start_rig(workers=WORKERS, slots=1) as rig:
        await rig.control("seed", state="running", count=WORKERS)
        await rig.control("submit_large", count=JOBS, args=200_000, length=2)

        dispatcher = rig.start_dispatcher()
        await rig.until(jobs_written=JOBS, refused_mirrors=WORKERS)
        await rig.until_calm(CALM_SECONDS)

        assert dispatcher.peak_resident_bytes < 300e6
