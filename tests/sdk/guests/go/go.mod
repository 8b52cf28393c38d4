module guests

go 1.24

require multicluster-dispatcher.dev/sdk v0.0.0

replace multicluster-dispatcher.dev/sdk => ../../../../sdk/go
