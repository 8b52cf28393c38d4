package placement

import "time"

// Job is the job that is being placed. Amounts are thousandths of a resource's unit.
type Job struct {
	UID         string            `json:"uid"` // the Workload's
	Namespace   string            `json:"namespace"`
	Name        string            `json:"name"`
	Kind        string            `json:"kind"` // such as batch/job
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Queue       string            `json:"queue"` // the LocalQueue's name
	Priority    int64             `json:"priority"`
	Created     string            `json:"created"`  // an RFC 3339 time
	Requests    map[string]int64  `json:"requests"` // of all its pods together
	PodSets     []PodSet          `json:"podSets"`
	// DeviceClasses are the DRA classes that its resource claims name.
	DeviceClasses []string `json:"deviceClasses"`
	// FailedOn are the clusters that evicted or lost it before, the latest last.
	FailedOn []string `json:"failedOn"`
	// CreatedAt is Created as a Unix time in milliseconds, or 0.
	CreatedAt int64 `json:"createdAt"`
	// TimeLimit is the longest that it can run, or nil if it does not state that.
	TimeLimit *time.Duration `json:"-"`
	// Turn is set only for QueueSort. To order by it lets namespaces take turns.
	Turn int64 `json:"turn"`
}

// PodSet is a number of like pods.
type PodSet struct {
	Name         string            `json:"name"`
	Count        int64             `json:"count"`
	Requests     map[string]int64  `json:"requests"` // of one pod
	NodeSelector map[string]string `json:"nodeSelector"`
	Images       []string          `json:"images"`
}

// Cluster is a worker, as the job's LocalQueue sees it. It is reused, so do not change it.
//
// Queue and DeviceClasses are nil if the dispatcher may not read them, which should never rule a
// cluster out.
type Cluster struct {
	Name          string            `json:"name"`
	Labels        map[string]string `json:"labels"`      // its MultiKueueCluster's
	Annotations   map[string]string `json:"annotations"` // likewise
	Taints        []Taint           `json:"taints"`
	DeviceClasses []string          `json:"deviceClasses"`
	Backlog       int64             `json:"backlog"` // how many Workloads wait in the queue
	Queue         *Queue            `json:"queue"`
}

// Taint is a cluster's, with the meaning of a node's.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value"`
	Effect string `json:"effect"`
}

// Queue is the ClusterQueue behind the job's LocalQueue.
type Queue struct {
	Name    string   `json:"name"`
	Flavors []Flavor `json:"flavors"`
}

// Flavor is a ResourceFlavor, with the queue's quota in it for each resource.
type Flavor struct {
	Name       string            `json:"name"`
	NodeLabels map[string]string `json:"nodeLabels"`
	Quotas     map[string]Quota  `json:"quotas"`
}

// Quota is in thousandths of the resource's unit.
type Quota struct {
	Nominal   int64 `json:"nominal"`
	Used      int64 `json:"used"`
	Available int64 `json:"available"` // what a job could have now, with borrowing
	Capacity  int64 `json:"capacity"`  // what it could have if nothing else ran
}
