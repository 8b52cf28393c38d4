"""From the trials of a run to its figures. Each is a median over all rounds."""

import statistics

from benchmarks.end_to_end.contenders import ALL_AT_ONCE, BEST_FIT, CONTENDERS, UNTHROTTLED
from benchmarks.end_to_end.trial import Trial
from benchmarks.report import Plot, Report, Row, Table, at_least, at_most

_LABELS = {UNTHROTTLED.name: "Unthrottled stock"}
_OURS = BEST_FIT.name, ALL_AT_ONCE.name


def rate(trial):
    return [trial.jobs / trial.seconds]


def single_ms(trial):
    return [1000 * each for each in trial.single_seconds]


def burst_ms(trial):
    return [1000 * each for each in trial.burst_seconds]


def requests(trial):
    return [trial.worker_requests / trial.jobs]


def dispatcher_ms(trial):
    return [] if trial.dispatcher_cpu is None else [1000 * trial.dispatcher_cpu / trial.jobs]


def kueue_ms(trial):
    return [] if trial.kueue_cpu is None else [1000 * trial.kueue_cpu / trial.jobs]


def report(raw):
    run = _Run([Trial(**each) for each in raw or ()])
    started, waited = "Jobs started a second", "Median time from quota reserved to running"
    rows = [
        run.comparison(started, rate, 2, at_least(1.2)),
        run.comparison(started, rate, 5, at_least(1.8)),
        run.comparison(f"{waited}, alone", single_ms, 5, at_most(0.6)),
        Row("Worker requests for each job, in the worst fleet", run.most_requests(), at_most(2.2)),
        Row("Jobs that started more than once", run.started_again(), at_most(0)),
    ]
    if not run.trials:
        return Report(rows)
    plots = [
        run.plot("Jobs started a second", rate),
        run.plot("Quota reserved to running, one job at a time, ms", single_ms),
        run.plot("Worker requests for each job", requests),
    ]
    return Report(rows, [run.speeds(), run.costs()], plots)


class _Run:
    def __init__(self, trials):
        self.trials = trials
        self._sizes = sorted({trial.workers for trial in trials})
        self._cases = [(n, c) for n in self._sizes for c in CONTENDERS if self._trials_of(n, c)]

    def comparison(self, measure, figure, workers, target):
        ours, theirs = (
            self._median(figure, workers, each.name) for each in (BEST_FIT, UNTHROTTLED)
        )
        return Row(
            f"{measure}, over unthrottled stock, {workers} workers",
            ours / theirs if ours and theirs else None,
            target,
            "times",
            lacking=f"needs {workers} workers and {UNTHROTTLED.variable}",
        )

    def most_requests(self):
        medians = (self._median(requests, size, BEST_FIT.name) for size in self._sizes)
        return max((each for each in medians if each is not None), default=None)

    def started_again(self):
        counts = [trial.started_again for trial in self.trials if trial.contender in _OURS]
        return sum(counts) if counts else None

    def speeds(self):
        def cells(*case):
            trials, rates = self._trials_of(*case), self._samples(rate, *case)
            return [
                f"{len(trials)} of {trials[0].jobs}",
                f"{statistics.median(rates):.2f} ({min(rates):.2f} to {max(rates):.2f})",
                self._median(single_ms, *case),
                self._median(burst_ms, *case),
            ]

        header = ["Bursts", "Jobs a second", "To running alone, ms", "In the burst, ms"]
        return self._table("Speed", header, cells)

    def costs(self):
        def cells(workers, contender):
            own, kueue = (self._median(f, workers, contender) for f in (dispatcher_ms, kueue_ms))
            gate_off = [ms for name in _OURS for ms in self._samples(kueue_ms, workers, name)]
            if own is None and gate_off:  # stock is a part of Kueue's process
                own = kueue - statistics.median(gate_off)
            return [self._median(requests, workers, contender), own, kueue]

        header = ["Worker requests", "Dispatcher's CPU, ms", "Manager's Kueue's CPU, ms"]
        return self._table("Cost for each job", header, cells)

    def plot(self, title, figure):
        series = {}
        for workers, name in self._cases:
            by_size = series.setdefault(_LABELS.get(name, name), {})
            by_size[f"{workers} workers"] = self._samples(figure, workers, name)
        return Plot(title, series)

    def _table(self, title, header, cells):
        lines = [[n, _LABELS.get(name, name), *cells(n, name)] for n, name in self._cases]
        return Table(title, ["Workers", "Contender", *header], lines)

    def _trials_of(self, workers, contender):
        return [
            trial
            for trial in self.trials
            if (trial.workers, trial.contender) == (workers, contender)
        ]

    def _samples(self, figure, workers, contender):
        return [each for trial in self._trials_of(workers, contender) for each in figure(trial)]

    def _median(self, figure, workers, contender):
        samples = self._samples(figure, workers, contender)
        return statistics.median(samples) if samples else None
