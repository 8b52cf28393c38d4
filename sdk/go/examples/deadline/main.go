// Command deadline orders the queue by the latest time at which each job can start and still meet
// its deadline.
//
// A job's deadline is some seconds after its creation: those in its annotation
// example.com/deadline-seconds, or else its namespace's, or else a day. Its time limit, if it has
// one, says how long before that it must start. No job starves, since a job that is created after
// that time comes behind it.
//
// Configuration: {"seconds": 86400, "namespaces": {"ci": 900}}, both optional.
package main

import (
	"strconv"
	"time"

	"multicluster-dispatcher.dev/sdk/placement"
)

const annotation = "example.com/deadline-seconds"

type deadline struct {
	Seconds    uint32            `json:"seconds"`
	Namespaces map[string]uint32 `json:"namespaces"`
}

func newDeadline(config string) (*deadline, error) {
	d := &deadline{Seconds: 24 * 3600}
	return d, placement.DecodeConfig(config, d)
}

func (d *deadline) secondsFor(job *placement.Job) (uint32, error) {
	if text, ok := job.Annotations[annotation]; ok {
		seconds, err := strconv.ParseUint(text, 10, 32)
		return uint32(seconds), err
	}
	if seconds, ok := d.Namespaces[job.Namespace]; ok {
		return seconds, nil
	}
	return d.Seconds, nil
}

func (d *deadline) QueueSort(job *placement.Job) (int64, *placement.Status) {
	seconds, err := d.secondsFor(job)
	if err != nil {
		return 0, placement.NewStatus(placement.Error, annotation+" must be a whole number of seconds")
	}
	slack := time.Duration(seconds) * time.Second
	if job.TimeLimit != nil {
		slack = max(slack-*job.TimeLimit, 0)
	}
	return job.CreatedAt + slack.Milliseconds(), nil
}

func init() { placement.Register(newDeadline) }

func main() {}
