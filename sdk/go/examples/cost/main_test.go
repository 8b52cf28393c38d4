package main

import (
	"testing"

	"multicluster-dispatcher.dev/sdk/placement"
)

func TestTwiceThePriceScoresHalf(t *testing.T) {
	plugin, _ := newCost("")
	cheap := &placement.Cluster{Labels: map[string]string{"price": "1.5"}}
	dear := &placement.Cluster{Labels: map[string]string{"price": "3"}}
	state, job := &placement.CycleState{}, &placement.Job{}

	plugin.PreScore(state, job, []*placement.Cluster{cheap, dear})

	if score, status := plugin.Score(state, job, dear); score != 50 {
		t.Errorf("got %d and %v, want 50", score, status)
	}
}
