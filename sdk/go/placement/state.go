package placement

import "time"

// CycleState is scratch space for one job's cycle. The zero value is ready to use.
//
// It lasts from PreFilter to NormalizeScore. From Reserve on, hooks may find it empty.
type CycleState struct {
	// Waited is for how long the job has waited for a worker.
	Waited  time.Duration
	values  map[string]any
	permits answer
}

// Write keeps a value for a later hook.
func (s *CycleState) Write(key string, value any) {
	if s.values == nil {
		s.values = map[string]any{}
	}
	s.values[key] = value
}

// Read returns what Write kept, or nil.
func (s *CycleState) Read(key string) any {
	return s.values[key]
}

// Allow lets a job go ahead that this plugin's Permit told to wait.
func (s *CycleState) Allow(jobUID string) {
	s.permits.section(tagAllow, []byte(jobUID))
}

// Reject ends a waiting job's wait with a refusal.
func (s *CycleState) Reject(jobUID, reason string) {
	s.permits.section(tagReject, []byte(jobUID+"\x00"+reason))
}
