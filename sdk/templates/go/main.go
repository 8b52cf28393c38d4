// Command greenest keeps jobs in the configured region, and prefers the cluster with the most
// renewable power.
package main

import (
	"strconv"

	"multicluster-dispatcher.dev/sdk/placement"
)

type greenest struct {
	Region string `json:"region"`
}

// These lines make the compiler check the hooks' signatures.
var (
	_ placement.FilterPlugin = (*greenest)(nil)
	_ placement.ScorePlugin  = (*greenest)(nil)
)

func newGreenest(config string) (*greenest, error) {
	g := &greenest{}
	return g, placement.DecodeConfig(config, g)
}

func (g *greenest) Filter(_ *placement.CycleState, _ *placement.Job, cluster *placement.Cluster) *placement.Status {
	if g.Region != "" && cluster.Labels["region"] != g.Region {
		return placement.NewStatus(placement.UnschedulableAndUnresolvable, "not in region "+g.Region)
	}
	return nil
}

func (g *greenest) Score(_ *placement.CycleState, _ *placement.Job, cluster *placement.Cluster) (int64, *placement.Status) {
	percent, _ := strconv.ParseInt(cluster.Labels["renewable"], 10, 64)
	return min(max(percent, 0), placement.MaxScore), nil
}

func init() { placement.Register(newGreenest) }

func main() {}
