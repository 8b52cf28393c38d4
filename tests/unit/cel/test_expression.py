import re
import subprocess
import sys

import orjson
import pytest

from dispatcher.cel import expression, process
from dispatcher.cel.expression import AbsentField, EvaluationError, Expression, Refused
from dispatcher.cel.process import EvaluatorProcess, EvaluatorUnavailable
from dispatcher.cel.protocol import Program

ONE = orjson.dumps(Program("1", "int", {}))


def evaluate(source, job=None, **variables):
    return Expression(source, "dyn", variables).evaluate(job or {})


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("job.?status.?phase.orValue('New')", "New"),
        ("cel.bind(a, 'A,b'.lowerAscii().split(','), a.reverse())", ["b", "a"]),
        ("math.greatest([1, 3, 2])", 3),
        ("[[1, 2].sum(), [0.5, 1.0].sum(), [].sum()]", [3, 1.5, 0]),
        ("merge([{'a': {'b': 1}, 'c': 1}, {'a': {'d': 2}, 'c': null}])", {"a": {"b": 1, "d": 2}}),
        (
            "[jvmBytes('2G', 'm'), jvmBytes('3', 'm'), jvmBytes('1kb', 'm')]",
            [2 << 30, 3 << 20, 1024],
        ),
        ("[quantity('1024Mi'), quantity(2), quantity(0.5)]", ["1Gi", "2", "500m"]),
        ("quantity('1Gi').add(quantity('512Mi')).sub(1048576)", "1535Mi"),
        ("[quantity('1k').asInteger(), quantity('-1m').sign()]", [1000, -1]),
        ("quantity('1500m').asApproximateFloat()", 1.5),
        ("[isQuantity('1Gi'), isQuantity('1g'), quantity('1m').isInteger()]", [True, False, False]),
        ("quantity('1G').compareTo(quantity('1Gi'))", -1),
        ("[quantity(10).isGreaterThan('9'), quantity(10).isLessThan('9')]", [True, False]),
    ],
)
def test_what_an_expression_can_use(source, result):
    assert evaluate(source) == result


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("1 / 0", "divide by zero"),
        ("quantity('much')", "'much' is not a quantity such as 2, 500m or 4Gi"),
        ("quantity('1m').asInteger()", "1m is not a whole number"),
        ("jvmBytes('1Gi', 'm')", "'1Gi' is not a size such as 512m or 2g"),
        ("jvmBytes('9999p', 'm')", "integer overflow"),
        ("jvmBytes('1', '')", "the unit of a bare number must be one of b, k, m, g, t, p"),
        ("['1'].sum()", "sum takes a list of numbers"),
        ("merge([{}, 1])", "merge takes a list of maps"),
        ("b'a'", "its result is not JSON"),
    ],
)
def test_a_failure_gives_its_cause(source, cause):
    with pytest.raises(EvaluationError, match=f"^{re.escape(cause)}$"):
        evaluate(source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("[{'count': job.?a}]", "gives an optional"),
        ("merge([job.?a, job.?b])", "no matching overload for 'merge'"),
        ("duration('1h')", "gives a duration"),
        ("[timestamp(job.a)]", "gives a timestamp"),
    ],
)
def test_a_value_that_cannot_leave_the_library_is_refused_at_once(source, cause):
    with pytest.raises(ValueError, match=cause):
        Expression(source, "dyn", {})


@pytest.mark.parametrize("source", ["dyn(job.?a)", "[1, job.?a]", "{'a': job.?a, 'b': 1}"])
def test_an_optional_that_only_a_job_reveals_fails_for_that_job(source):
    with pytest.raises(EvaluationError, match=r"an optional.*\.orValue"):
        evaluate(source, {"a": 1})


def test_a_result_of_the_wrong_type_fails():
    with pytest.raises(EvaluationError, match="it must give true or false"):
        Expression("job.a", "bool", {}).evaluate({"a": 1})


def test_a_field_that_is_null_is_absent():
    with pytest.raises(AbsentField, match="the job has no field 'status'"):
        evaluate("job.status.phase", {"status": None})


def test_a_variable_that_fails_matters_only_where_it_is_used():
    variables = {"twice": "2 * variables.size", "size": "has(job.a) ? job.a : fail('give a')"}

    assert evaluate("variables.twice", {"a": 4}, **variables) == 8
    assert evaluate("has(job.a) ? variables.twice : 0", **variables) == 0
    with pytest.raises(Refused, match=r"^give a$"):
        evaluate("variables.twice", **variables)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("job.few.all(a, job.few.all(b, true))", "10,000 iterations"),
        ("job.few.all(a, !(-1 in job.many) && !(-2 in job.many))", "0.5 s of CPU"),
        ("job.text.replace('a', job.text).size()", "256 MiB of memory|0.5 s of CPU"),
        ("[job.many, job.many]", "larger than 1 MiB"),
    ],
)
def test_a_costly_job_fails_and_the_next_does_not(source, cause):
    costly = {"few": list(range(9000)), "many": list(range(100_000)), "text": "a" * 100_000}

    with pytest.raises(EvaluationError, match=cause):
        evaluate(source, costly)
    assert evaluate(source, {"few": [1], "many": [1], "text": "a"})


def test_an_expression_that_is_too_costly_to_check_is_refused():
    with pytest.raises(ValueError, match="it needs more than"):
        Expression("[1]" + ".map(x, {x: x})" * 22, "list", {})


def test_a_job_that_is_too_deep_fails():
    job = {}
    for _ in range(300):
        job = {"spec": job}

    with pytest.raises(EvaluationError, match="the job cannot be read"):
        evaluate("1", job)


@pytest.fixture
def asked(monkeypatch):
    """The jobs that reach the process."""
    jobs, ask = [], EvaluatorProcess.ask

    def record(self, program, job):
        jobs.extend([orjson.loads(job)] if job else [])
        return ask(self, program, job)

    monkeypatch.setattr(EvaluatorProcess, "ask", record)
    return jobs


def test_a_job_is_evaluated_once_for_each_content(asked):
    for version, size in enumerate([1, 1, 2, 1]):
        result = evaluate("[job.once]", {"metadata": {"resourceVersion": version}, "once": size})
        assert result.pop() == size

    assert [job["once"] for job in asked] == [1, 2]


def test_the_cache_drops_what_was_used_longest_ago(asked, monkeypatch):
    monkeypatch.setattr(expression, "_CACHE_BYTES", 25_000)  # for two of these results
    listed = Expression("job.letter", "dyn", {})
    for letter in "abacab":
        listed.evaluate({"letter": letter * 10_000})

    assert [job["letter"][0] for job in asked] == list("abcb")


def test_a_process_that_was_killed_is_replaced_and_no_job_is_blamed():
    evaluator = EvaluatorProcess()
    evaluator.ask(ONE, b"")
    evaluator._child[0].kill()

    assert orjson.loads(evaluator.ask(ONE, b"{}"))["value"] == 1
    evaluator.stop()


def test_a_process_that_cannot_start_is_no_fault_of_the_job(monkeypatch):
    monkeypatch.setattr(process, "_MAIN", "raise SystemExit(1)")

    with pytest.raises(EvaluatorUnavailable, match="ended with status 1"):
        EvaluatorProcess().ask(ONE, b"{}")


def test_the_process_starts_with_the_first_expression_and_ends_with_the_dispatcher():
    script = """
import os, sys
from dispatcher.cel.expression import Expression, _replies
from dispatcher.settings.custom_adapter import CustomAdapter
CustomAdapter(name="Run.v1.a.example", succeeded_when={"condition": "Done"})
print(_replies._process._child, Expression("1", "int", {}).evaluate({}), flush=True)
os._exit("cel_expr_python" in sys.modules)
"""
    # This waits for every holder of stderr, and the evaluator is one.
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert (run.stdout, run.stderr) == ("None 1\n", "")
