package main

import (
	"testing"

	"multicluster-dispatcher.dev/sdk/placement"
)

func TestRefusesOtherRegions(t *testing.T) {
	plugin, _ := newGreenest(`{"region": "eu"}`)
	ohio := &placement.Cluster{Name: "ohio", Labels: map[string]string{"region": "us"}}

	status := plugin.Filter(&placement.CycleState{}, &placement.Job{}, ohio)

	if status.IsSuccess() {
		t.Error("a cluster in another region passed")
	}
}
