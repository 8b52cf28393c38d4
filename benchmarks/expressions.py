"""Compares two CEL libraries, and the dispatcher's limits around the first.

    pip install common-expression-language
    python -m benchmarks.expressions spark-pi.yaml

The file is the example of that name from kubeflow/spark-operator. Each case runs in a new process
that may have 1 GiB and 5 s of CPU, so that a crash or a stall is a result. Times are the median
wall time of an evaluation, each on a job that was not seen before.
"""

import itertools
import resource
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import yaml

POD_SETS = """['driver', 'executor'].map(role, {
  'name': role,
  'count': has(job.spec.executor.instances) && role == 'executor' ? job.spec.executor.instances : 1,
  'template': {'spec': {'containers': [{'resources': {'requests': {
    'cpu': job.spec[role].cores, 'memory': job.spec[role].memory}}}]}}})"""
ACCEPTS = {
    "unknown variable": "jobs.spec",
    "unknown function": "sizeOf(job)",
    "wrong type": "1 + 'a'",
    "optionals": "job.?status.orValue(1)",
    "cel.bind": "cel.bind(a, 1, a + a)",
    "strings": "'A,b'.lowerAscii().split(',')",
    "math": "math.greatest(1, 2)",
    "lists": "[[2], [1]].flatten().sort()",
}
COSTLY = {
    "three nested loops": "job.few.all(a, job.few.all(b, job.few.all(c, true)))",
    "a search in a loop": "job.few.all(a, !(-1 in job.many) && !(-2 in job.many))",
    "a string doubled": "['ab']" + ".map(s, s + s + s + s)" * 15 + "[0].contains('c')",
    "a large result": "job.few.map(a, job.many)",
    "a regex": "job.text.matches('(a+)+b')",
    "deep nesting": "(" * 2000 + "1" + ")" * 2000,
    "a long chain": "+".join("1" * 4000),
}
LARGE = {"few": list(range(3000)), "many": list(range(150_000)), "text": "a" * 100_000}


def cel_expr_python():
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

    extensions = [
        *(ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_math.ExtMath()),
        *(ext_optional.ExtOptional(), ext_strings.ExtStrings()),
    ]
    environment = cel.NewEnv(variables={"job": cel.Type.DYN}, extensions=extensions)

    def compiled(source):
        program = environment.compile(source)
        return lambda job: program.eval(data={"job": job}).plain_value()

    return compiled


def common_expression_language():
    import cel

    def compiled(source):
        program = cel.compile(source)
        return lambda job: program.execute({"job": job})

    return compiled


def dispatcher():
    from dispatcher.cel.expression import Expression

    return lambda source: Expression(source, "dyn", {}).evaluate


LIBRARIES = {
    each.__name__: each for each in (cel_expr_python, common_expression_language, dispatcher)
}


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def measure(library, case, sample):
    job = yaml.safe_load(Path(sample).read_text())
    before, start = resident_mb(), time.perf_counter()
    compiled = LIBRARIES[library]()
    if case == "import":
        return f"{(time.perf_counter() - start) * 1000:.0f} ms, {resident_mb() - before} MB"
    if case in ACCEPTS or case in COSTLY:
        compiled("1")
        return attempt(compiled, (ACCEPTS | COSTLY)[case], LARGE if case in COSTLY else job)
    if case == "1 MB job":
        job["spec"]["driver"]["env"] = [{"name": f"N{n}", "value": "v" * 70} for n in range(10_400)]
    evaluate, times = compiled(POD_SETS), []
    for number in range(2000 if case == "Spark sample" else 50):
        job["metadata"]["name"] = f"job-{number}"
        start = time.perf_counter()
        assert len(evaluate(job)) == 2
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1000:.3f} ms"


def attempt(compiled, source, job):
    stage, start = "refused at load", time.perf_counter()
    try:
        evaluate = compiled(source)
        stage = "fails"
        result = f"gives {evaluate(job)!s:.50}"
    except Exception as error:
        result = f"{stage}: {error!r:.70}"
    return f"{time.perf_counter() - start:.2f} s, {result}"


def main(sample):
    cases = ["import", "Spark sample", "1 MB job", *ACCEPTS, *COSTLY]
    for case, library in itertools.product(cases, LIBRARIES):
        command = [sys.executable, "-m", __spec__.name, sample, library, case]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        ended = signal.Signals(-run.returncode).name if run.returncode < 0 else run.stderr[-200:]
        print(f"{case:20} {library:28} {run.stdout.strip() or ended}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [sample]:
            main(sample)
        case [sample, library, case]:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
            resource.setrlimit(resource.RLIMIT_CPU, (5, 6))
            print(measure(library, case, sample))
        case _:
            sys.exit(__doc__)
