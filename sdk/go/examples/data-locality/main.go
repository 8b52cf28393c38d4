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

func datasets(job *placement.Job) []string {
	return strings.Fields(strings.ReplaceAll(job.Annotations[datasetsAnnotation], ",", " "))
}

func lacking(job *placement.Job, cluster *placement.Cluster) (names []string) {
	for _, name := range datasets(job) {
		if _, held := cluster.Labels[labelPrefix+name]; !held {
			names = append(names, name)
		}
	}
	return names
}

func (d *dataLocality) Filter(_ *placement.CycleState, job *placement.Job, cluster *placement.Cluster) *placement.Status {
	if !d.Required {
		return nil
	}
	if names := lacking(job, cluster); names != nil {
		return placement.NewStatus(placement.UnschedulableAndUnresolvable, "lacks dataset "+names[0])
	}
	return nil
}

func (d *dataLocality) Score(_ *placement.CycleState, job *placement.Job, cluster *placement.Cluster) (int64, *placement.Status) {
	wanted := int64(len(datasets(job)))
	held := wanted - int64(len(lacking(job, cluster)))
	return placement.MaxScore * held / max(wanted, 1), nil
}

func init() { placement.Register(newDataLocality) }

func main() {}
