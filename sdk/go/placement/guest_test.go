package placement

import (
	"bytes"
	"testing"
)

type onlyA struct{}

func (onlyA) Filter(_ *CycleState, job *Job, cluster *Cluster) *Status {
	if cluster.Name == "a" {
		return nil
	}
	return NewStatus(Unschedulable, "not for "+job.Name)
}

func ask(g *guest, hook uint32, sections answer) []byte {
	var message answer
	message.section(hook, sections)
	g.request = message
	return g.call()[4:]
}

func TestRemembersClustersAndSkipsUnknownSections(t *testing.T) {
	g := &guest{plugin: onlyA{}}
	var first, second, want answer
	first.section(tagJob, []byte(`{"name": "j", "fromTheFuture": 1}`))
	first.section(tagCluster, []byte("\x00\x00\x00\x00"+`{"name": "a"}`))
	first.section(tagCluster, []byte("\x01\x00\x00\x00"+`{"name": "b"}`))
	first.numbers(tagCandidates, nil)
	ask(g, hookFilter, first)

	second.section(999, []byte("from the future"))
	second.numbers(tagCandidates, []uint32{1, 0, 1})
	want.status(tagRefusal, NewStatus(Unschedulable, "not for j"))
	want.numbers(tagVerdicts, []uint32{1, 0, 1})
	if got := ask(g, hookFilter, second); !bytes.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDecodeConfigRefusesWhatItDoesNotUnderstand(t *testing.T) {
	for config, valid := range map[string]bool{
		``: true, `{"n": 1}`: true, `{"m": 1}`: false, `{"n": 1} 2`: false, `[]`: false,
	} {
		if err := DecodeConfig(config, &struct{ N int }{}); (err == nil) != valid {
			t.Errorf("%q: error is %v", config, err)
		}
	}
}
