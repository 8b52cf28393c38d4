"""The first two lines of each kind of document."""

OURS = "apiVersion: multicluster-dispatcher.dev/v1alpha1\nkind: DispatcherConfiguration\n"
KUEUE = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
SCHEDULER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
