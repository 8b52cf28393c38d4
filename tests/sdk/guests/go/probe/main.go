// Command probe is Probe of tests/sdk/policies.py, in Go.
package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	. "multicluster-dispatcher.dev/sdk/placement"
)

type probe struct {
	reserved  bool
	lastBound string
	hoard     [][]byte
}

func echo(job *Job, cluster *Cluster) string {
	pods, taint, classes := job.PodSets[0], cluster.Taints[0], -1
	if cluster.DeviceClasses != nil {
		classes = len(cluster.DeviceClasses)
	}
	limit := int64(-1)
	if job.TimeLimit != nil {
		limit = job.TimeLimit.Milliseconds()
	}
	words := []any{
		job.UID, job.Namespace, job.Name, job.Kind, job.Labels["team"], job.Queue, job.Priority,
		job.Created, job.CreatedAt, limit,
		job.Requests["memory"], job.DeviceClasses[0], job.FailedOn[0], "|",
		pods.Name, pods.Count, pods.Requests["cpu"], pods.NodeSelector["disk"], pods.Images[0], "|",
		cluster.Annotations["note"], taint.Key, taint.Value, taint.Effect, cluster.Backlog, classes,
	}
	if queue := cluster.Queue; queue != nil {
		flavor := queue.Flavors[0]
		cpu := flavor.Quotas["cpu"]
		words = append(words, "|", queue.Name, flavor.Name, flavor.NodeLabels["disk"])
		words = append(words, cpu.Nominal, cpu.Used, cpu.Available, cpu.Capacity)
	}
	return strings.TrimSpace(fmt.Sprintln(words...))
}

func (p *probe) QueueSort(job *Job) (int64, *Status) {
	if job.Annotations["do"] == "panic" {
		panic("asked to")
	}
	text, ok := job.Annotations["key"]
	if !ok {
		return job.Turn, nil
	}
	key, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, NewStatus(Error, "bad key")
	}
	return key, nil
}

func (p *probe) PreFilter(state *CycleState, job *Job, _ []*Cluster) ([]string, *Status) {
	state.Write("job", job.Name)
	switch job.Annotations["do"] {
	case "skip":
		return nil, NewStatus(Skip, "")
	case "panic":
		panic("asked to")
	case "log":
		LogInfo("quietly")
		LogWarning("loudly")
	case "sleep":
		time.Sleep(time.Hour)
	case "hoard":
		for {
			p.hoard = append(p.hoard, make([]byte, 8<<20))
		}
	}
	if names, ok := job.Annotations["only"]; ok {
		return strings.Fields(names), nil
	}
	return nil, nil
}

func (p *probe) Filter(state *CycleState, job *Job, cluster *Cluster) *Status {
	switch refuse := cluster.Labels["refuse"]; {
	case job.Annotations["do"] == "echo":
		return NewStatus(UnschedulableAndUnresolvable, echo(job, cluster))
	case refuse == "softly" && state.Read("exempt") != cluster.Name:
		return NewStatus(Unschedulable, "not "+state.Read("job").(string))
	case refuse == "for-a-minute" && state.Waited < time.Minute:
		return RetryAfter("too early", time.Minute-state.Waited)
	case refuse == "firmly":
		return NewStatus(UnschedulableAndUnresolvable, "never")
	}
	return nil
}

func (p *probe) PostFilter(state *CycleState, job *Job, refusals []Refusal) (string, *Status) {
	for _, each := range refusals {
		if each.Status.Code == Unschedulable && strings.HasSuffix(each.Status.Reason, job.Name) {
			state.Write("exempt", each.Cluster.Name)
			return each.Cluster.Name, nil
		}
	}
	return "", NewStatus(Unschedulable, "")
}

func (p *probe) PreScore(_ *CycleState, job *Job, _ []*Cluster) *Status {
	if job.Annotations["do"] == "skip" {
		return NewStatus(Skip, "")
	}
	return nil
}

func (p *probe) Score(_ *CycleState, _ *Job, cluster *Cluster) (int64, *Status) {
	text, ok := cluster.Labels["size"]
	if !ok {
		return 1, nil
	}
	size, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, NewStatus(Error, "bad size")
	}
	return size, nil
}

func (p *probe) NormalizeScore(_ *CycleState, _ *Job, scores []ClusterScore) *Status {
	var largest int64
	for _, each := range scores {
		largest = max(largest, each.Score)
	}
	for i := range scores {
		scores[i].Score = scores[i].Score * 100 / largest
	}
	return nil
}

func (p *probe) Reserve(*CycleState, *Job, *Cluster) *Status {
	if p.reserved {
		return NewStatus(Unschedulable, "taken")
	}
	p.reserved = true
	return nil
}

func (p *probe) Unreserve(*CycleState, *Job, *Cluster) { p.reserved = false }

func (p *probe) Permit(state *CycleState, job *Job, _ *Cluster) *Status {
	if uid, ok := job.Annotations["allow"]; ok {
		state.Allow(uid)
	} else if uid, ok := job.Annotations["reject"]; ok {
		state.Reject(uid, "outbid")
	} else {
		return WaitFor("for a partner", 1500*time.Millisecond)
	}
	return nil
}

func (p *probe) PreBind(_ *CycleState, job *Job, cluster *Cluster) *Status {
	if p.lastBound == cluster.Name {
		return NewStatus(Unschedulable, job.Name+" is one too many")
	}
	return nil
}

func (p *probe) PostBind(_ *CycleState, _ *Job, cluster *Cluster) { p.lastBound = cluster.Name }

func init() { Register(func(string) (*probe, error) { return &probe{}, nil }) }

func main() {}
