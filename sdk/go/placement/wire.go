package placement

import (
	"encoding/binary"
	"math"
	"time"
)

var le = binary.LittleEndian

const (
	hookStart uint32 = iota
	hookPreFilter
	hookFilter
	hookPostFilter
	hookPreScore
	hookScore
	hookNormalizeScore
	hookReserve
	hookUnreserve
	hookPermit
	hookPreBind
	hookPostBind
	hookQueueSort
)

const (
	tagConfig uint32 = iota + 1
	tagLogSeverity
	tagJob
	tagCluster
	tagCandidates
	tagScores
	tagRefusal
	tagVerdicts
	tagHooks
	tagStatus
	tagChosen
	tagAllow
	tagReject
	tagWaited
	tagSortKey
)

// request is the sections of one, in order. The dispatcher is trusted: a malformed request panics.
type request []byte

// splitRecord reads a request or a section, which have one shape: a number, a length, those bytes.
func splitRecord(data []byte) (number uint32, payload, rest []byte) {
	end := 8 + le.Uint32(data[4:])
	return le.Uint32(data), data[8:end], data[end:]
}

// duration stops at the longest that Go can hold, which is 292 years.
func duration(milliseconds int64) time.Duration {
	return time.Duration(min(milliseconds, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

func (r request) all(tag uint32) (payloads [][]byte) {
	for len(r) > 0 {
		found, payload, rest := splitRecord(r)
		if found == tag {
			payloads = append(payloads, payload)
		}
		r = rest
	}
	return payloads
}

func (r request) one(tag uint32) []byte {
	return r.all(tag)[0]
}

func (r request) refusals(clusters []*Cluster) []Refusal {
	table := []*Status{nil}
	for _, payload := range r.all(tagRefusal) {
		table = append(table, NewStatus(Code(le.Uint32(payload)), string(payload[8:])))
	}
	verdicts := r.one(tagVerdicts)
	refusals := make([]Refusal, len(clusters))
	for i, cluster := range clusters {
		refusals[i] = Refusal{cluster, table[le.Uint32(verdicts[4*i:])]}
	}
	return refusals
}

func (r request) scores(clusters []*Cluster) []ClusterScore {
	payload := r.one(tagScores)
	scores := make([]ClusterScore, len(clusters))
	for i, cluster := range clusters {
		scores[i] = ClusterScore{cluster, int64(le.Uint64(payload[8*i:]))}
	}
	return scores
}

// answer is the sections of one, as far as they have been written.
type answer []byte

func (a *answer) section(tag uint32, payload []byte) {
	*a = append(le.AppendUint32(le.AppendUint32(*a, tag), uint32(len(payload))), payload...)
}

func (a *answer) numbers(tag uint32, values []uint32) {
	payload := make([]byte, 0, 4*len(values))
	for _, value := range values {
		payload = le.AppendUint32(payload, value)
	}
	a.section(tag, payload)
}

func (a *answer) status(tag uint32, status *Status) {
	timeout := min(max(status.Timeout, 0), math.MaxUint32*time.Millisecond)
	milliseconds := (timeout + time.Millisecond - 1).Milliseconds() // up, since 0 means no time at all
	payload := le.AppendUint32(le.AppendUint32(nil, uint32(status.Code)), uint32(milliseconds))
	a.section(tag, append(payload, status.Reason...))
}

func (a *answer) scores(scores []ClusterScore) {
	payload := make([]byte, 0, 8*len(scores))
	for _, each := range scores {
		payload = le.AppendUint64(payload, uint64(each.Score))
	}
	a.section(tagScores, payload)
}

// verdicts sends equal refusals once.
func (a *answer) verdicts(verdicts []*Status) {
	table := map[Status]uint32{}
	numbers := make([]uint32, len(verdicts))
	for i, verdict := range verdicts {
		if verdict.IsSuccess() {
			continue
		}
		if numbers[i] = table[*verdict]; numbers[i] == 0 {
			numbers[i] = uint32(len(table) + 1)
			table[*verdict] = numbers[i]
			a.status(tagRefusal, verdict)
		}
	}
	a.numbers(tagVerdicts, numbers)
}
