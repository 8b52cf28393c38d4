"""A stand-in for Kueue, with its MultiKueue gate off. It is for the sandbox and nothing else.

It does what a dispatcher can observe of Kueue. It reads Kueue's objects and adds up requests with
code of its own, so that it cannot share a mistake with the dispatcher.

It follows Kueue v0.19, and `test_sandbox_kueue.py` and `test_sandbox_kinds.py` pass with either. It
creates or adopts Workloads for every built-in kind, and admits them by flavor and priority, with
preemption inside a ClusterQueue, preemption gates, partial admission, elastic slices, admission
checks, `waitForPodsReady` and reclaimable Pods. It refuses the writes that Kueue refuses. From
v0.20 it has `status.effectiveQuotas`, the charging of Ray's autoscaler and, behind feature gates,
the specific reasons why a Workload has no quota.

It differs from Kueue in these ways:

- A TrainJob has one pod set, taken from `spec.trainer` and not from a runtime.
- An AppWrapper has the pod sets of only those components that can be suspended.
- An evicted LeaderWorkerSet gives up its quota even if it has no Pods.
- A waiting Workload is looked at again after any change, not only one that could help.
- Conditions have Kueue's reasons, but other messages.

It leaves out:

- default LocalQueues, and child jobs other than a RayJob's or RayService's cluster;
- the webhooks' refusals of jobs, and rolling updates of StatefulSets and LeaderWorkerSets;
- Ray's sidecars, and an autoscaler that resizes a RayJob or RayService on the same cluster;
- cohorts, borrowing, fair sharing, topology and a flavor's taints;
- LimitRanges, RuntimeClasses and a check's `podSetUpdates`;
- `WaitingForReplacementPods`, the limit on execution time, events and metrics.
"""
