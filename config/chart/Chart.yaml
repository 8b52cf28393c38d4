apiVersion: v2
name: multicluster-dispatcher
description: Dispatches Kueue's jobs to worker clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0" # before that, a Job's spec.managedBy is dropped by default
