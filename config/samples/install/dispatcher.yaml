# A name of its own lets the dispatcher work beside MultiKueue, with no change to Kueue.
apiVersion: multicluster-dispatcher.dev/v1alpha1
kind: DispatcherConfiguration
controllerName: acme.example/dispatcher
