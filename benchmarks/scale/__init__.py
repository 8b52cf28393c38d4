"""The dispatcher alone, as a real process, against the API stub.

The stub has no authentication, validation, etcd or latency. By default a run is a warm-up and then
2,000 Jobs, at most 100 at a time. Runs with the same number of workers show the machine's noise.

- Upkeep is the worker requests that are made with or without jobs. A worker has ten watches, each
  renewed about every two minutes, and a run is charged that rate.
- Of the Workloads that are held, a tenth run, and the rest are queued or finished.
- The bare loop makes the same requests as the dispatcher, and nothing else. Both are offered 120
  jobs a second.
- The restart follows a clean stop, so it waits for no Lease.

To profile one scenario, install py-spy and run
`python -m benchmarks.scale restart --profile stacks.txt`.
"""

from benchmarks.scale.command import add_arguments, measure
from benchmarks.scale.figures import report

__all__ = ["add_arguments", "measure", "report"]
