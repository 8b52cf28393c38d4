// Command data-locality prefers the clusters that hold a job's data.
//
// A job lists its datasets, comma-separated, in the annotation example.com/datasets. A cluster has
// the label dataset.example.com/NAME for each that it holds, and scores by its share of the job's.
// With {"required": true}, a cluster that lacks any of them is refused.
package main

import (
	"strings"

	"multicluster-dispatcher.dev/sdk/placement"
)

const (
	datasetsAnnotation = "example.com/datasets"
	labelPrefix        = "dataset.example.com/"
)

type dataLocality struct {
	Required bool `json:"required"`
}

func newDataLocality(config string) (*dataLocality, error) {
	d := &dataLocality{}
	return d, placement.DecodeConfig(config, d)
}

// datasets splits the annotation once in a cycle, rather than once for each cluster.
func datasets(state *placement.CycleState, job *placement.Job) []string {
	names, ok := state.Read("datasets").([]string)
	if !ok {
		names = strings.Fields(strings.ReplaceAll(job.Annotations[datasetsAnnotation], ",", " "))
		state.Write("datasets", names)
	}
	return names
}

func holds(cluster *placement.Cluster, dataset string) bool {
	_, held := cluster.Labels[labelPrefix+dataset]
	return held
}

func (d *dataLocality) Filter(state *placement.CycleState, job *placement.Job, cluster *placement.Cluster) *placement.Status {
	for _, name := range datasets(state, job) {
		if d.Required && !holds(cluster, name) {
			return placement.NewStatus(placement.UnschedulableAndUnresolvable, "lacks dataset "+name)
		}
	}
	return nil
}

func (d *dataLocality) Score(state *placement.CycleState, job *placement.Job, cluster *placement.Cluster) (int64, *placement.Status) {
	names := datasets(state, job)
	var held int64
	for _, name := range names {
		if holds(cluster, name) {
			held++
		}
	}
	return placement.MaxScore * held / int64(max(len(names), 1)), nil
}

func init() { placement.Register(newDataLocality) }

func main() {}
