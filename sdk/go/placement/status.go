package placement

import "time"

// Code is one of kube-scheduler's status codes.
type Code uint32

const (
	Success Code = iota
	// Error means that the plugin could not do its work. Its failurePolicy says what follows.
	Error
	// Unschedulable means not now. The job is tried again.
	Unschedulable
	// UnschedulableAndUnresolvable means not until the job, the cluster or its queues are edited.
	UnschedulableAndUnresolvable
	// Wait, from Permit, holds the nomination back.
	Wait
	// Skip, from PreFilter or PreScore, leaves out this plugin's Filter or Score.
	Skip
)

// Status is what a hook answers, and nil means success. Users read the reason in their Workload.
type Status struct {
	Code   Code
	Reason string
	// Timeout is the longest to wait with code Wait, and when to ask again with Unschedulable.
	Timeout time.Duration
}

// NewStatus returns a status with no timeout.
func NewStatus(code Code, reason string) *Status {
	return &Status{Code: code, Reason: reason}
}

// RetryAfter returns an Unschedulable status that asks for the next cycle after delay, instead of
// by back-off.
func RetryAfter(reason string, delay time.Duration) *Status {
	return &Status{Code: Unschedulable, Reason: reason, Timeout: delay}
}

// WaitFor returns the status with which Permit holds a nomination back.
func WaitFor(reason string, timeout time.Duration) *Status {
	return &Status{Code: Wait, Reason: reason, Timeout: timeout}
}

// IsSuccess may be called on nil.
func (s *Status) IsSuccess() bool {
	return s == nil || s.Code == Success
}
