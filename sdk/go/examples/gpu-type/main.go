// Command gpu-type sends a job where the GPUs that it accepts are, best first.
//
// A job lists GPU types, best first, in the annotation example.com/gpu-types. A cluster offers a
// type if its queue has a flavor whose node label nvidia.com/gpu.product (or the configuration's
// "label") names it. The job still needs a node selector to keep off that cluster's other flavors.
package main

import (
	"slices"
	"strings"

	"multicluster-dispatcher.dev/sdk/placement"
)

const typesAnnotation = "example.com/gpu-types"

type gpuType struct {
	Label string `json:"label"`
}

func newGPUType(config string) (*gpuType, error) {
	g := &gpuType{Label: "nvidia.com/gpu.product"}
	return g, placement.DecodeConfig(config, g)
}

func accepted(job *placement.Job) []string {
	return strings.Fields(strings.ReplaceAll(job.Annotations[typesAnnotation], ",", " "))
}

// best is the position of the first accepted type that the queue offers, or -1.
func (g *gpuType) best(types []string, queue *placement.Queue) int {
	return slices.IndexFunc(types, func(name string) bool {
		return queue != nil && slices.ContainsFunc(queue.Flavors, func(flavor placement.Flavor) bool {
			return flavor.NodeLabels[g.Label] == name
		})
	})
}

func (g *gpuType) PreFilter(_ *placement.CycleState, job *placement.Job, _ []*placement.Cluster) ([]string, *placement.Status) {
	if len(accepted(job)) == 0 {
		return nil, placement.NewStatus(placement.Skip, "")
	}
	return nil, nil
}

func (g *gpuType) Filter(_ *placement.CycleState, job *placement.Job, cluster *placement.Cluster) *placement.Status {
	// A queue that the dispatcher may not read could have any type.
	if cluster.Queue == nil || g.best(accepted(job), cluster.Queue) >= 0 {
		return nil
	}
	return placement.NewStatus(placement.UnschedulableAndUnresolvable, "has none of the job's GPU types")
}

func (g *gpuType) Score(_ *placement.CycleState, job *placement.Job, cluster *placement.Cluster) (int64, *placement.Status) {
	types := accepted(job)
	position := g.best(types, cluster.Queue)
	if position < 0 {
		return 0, nil
	}
	return placement.MaxScore * int64(len(types)-position) / int64(len(types)), nil
}

func init() { placement.Register(newGPUType) }

func main() {}
