// Package placement is for writing multicluster-dispatcher's placement plugins: kube-scheduler's
// hooks, with clusters for nodes.
//
// A plugin is any value that implements some of the interfaces below. It is plain Go, so its tests
// need no wasm. Call [Register] from an init function, and build with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared
//
// A plugin's fields outlive a cycle, but not a panic, a reload or a restart.
package placement

// MaxScore is the best score, once scores are normalized. The worst is 0.
const MaxScore int64 = 100

// QueueSortPlugin orders the jobs of one priority: the lowest number goes first.
//
// It is asked when the job joins the queue, and again after an edit, a reload or a restart. So
// answer from the job alone, or the job may lose its place.
type QueueSortPlugin interface {
	QueueSort(job *Job) (int64, *Status)
}

// PreFilterPlugin prepares for Filter, skips it, refuses every cluster, or names the only ones to
// consider. A nil slice of names means all.
type PreFilterPlugin interface {
	PreFilter(state *CycleState, job *Job, clusters []*Cluster) (names []string, status *Status)
}

// FilterPlugin refuses a cluster if the job must not go there.
type FilterPlugin interface {
	Filter(state *CycleState, job *Job, cluster *Cluster) *Status
}

// PostFilterPlugin is called when no cluster is left. The one that it names, if any, is put through
// the filters once more.
type PostFilterPlugin interface {
	PostFilter(state *CycleState, job *Job, refusals []Refusal) (name string, status *Status)
}

// PreScorePlugin prepares for Score, or skips it.
type PreScorePlugin interface {
	PreScore(state *CycleState, job *Job, clusters []*Cluster) *Status
}

// ScorePlugin ranks the clusters that passed the filters. Higher is better.
type ScorePlugin interface {
	Score(state *CycleState, job *Job, cluster *Cluster) (int64, *Status)
}

// NormalizeScorePlugin changes its own scores in place, but not their order.
type NormalizeScorePlugin interface {
	NormalizeScore(state *CycleState, job *Job, scores []ClusterScore) *Status
}

// ReservePlugin hears that a cluster is about to be nominated. A job may have several nominees.
type ReservePlugin interface {
	Reserve(state *CycleState, job *Job, cluster *Cluster) *Status
}

// UnreservePlugin hears that the job will not run there after all, perhaps with no Reserve before.
type UnreservePlugin interface {
	Unreserve(state *CycleState, job *Job, cluster *Cluster)
}

// PermitPlugin allows a nomination, refuses it, or holds it back with [WaitFor].
type PermitPlugin interface {
	Permit(state *CycleState, job *Job, cluster *Cluster) *Status
}

// PreBindPlugin has the last chance to refuse a cluster, which has admitted the job.
type PreBindPlugin interface {
	PreBind(state *CycleState, job *Job, cluster *Cluster) *Status
}

// PostBindPlugin hears that the job has been sent to the cluster.
type PostBindPlugin interface {
	PostBind(state *CycleState, job *Job, cluster *Cluster)
}

// Refusal is why a cluster was filtered out.
type Refusal struct {
	Cluster *Cluster
	Status  *Status
}

// ClusterScore is what Score returned for a cluster.
type ClusterScore struct {
	Cluster *Cluster
	Score   int64
}

// Register says how to make the module's plugin from the profile's guestConfig.
// An error from newPlugin stops the dispatcher from starting.
func Register[P any](newPlugin func(config string) (P, error)) {
	theGuest.newPlugin = func(config string) (any, error) { return newPlugin(config) }
}
