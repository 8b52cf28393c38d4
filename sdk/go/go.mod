module multicluster-dispatcher.dev/sdk

go 1.24
