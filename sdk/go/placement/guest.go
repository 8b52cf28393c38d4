package placement

import (
	"encoding/json"
	"slices"
)

// guest turns the dispatcher's batched requests into calls of a plugin.
type guest struct {
	newPlugin   func(config string) (any, error)
	plugin      any
	logSeverity uint32
	slots       []*Cluster
	job         *Job
	state       *CycleState
	request     []byte
	answer      answer
}

// A module has one, since its exports are plain functions.
var theGuest guest

func (g *guest) call() []byte {
	hook, sections, _ := splitRecord(g.request)
	g.answer = append(g.answer[:0], 0, 0, 0, 0) // its length comes first
	var status *Status
	if hook == hookStart {
		status = g.start(sections)
	} else {
		g.takeNews(sections)
		status = g.runHook(hook, sections)
		g.answer, g.state.permits = append(g.answer, g.state.permits...), nil
	}
	if !status.IsSuccess() {
		g.answer.status(tagStatus, status)
	}
	le.PutUint32(g.answer, uint32(len(g.answer)-4))
	return g.answer
}

func (g *guest) start(r request) *Status {
	if g.newPlugin == nil {
		panic("no plugin is registered; call placement.Register from init, since main does not run")
	}
	g.logSeverity = le.Uint32(r.one(tagLogSeverity))
	plugin, err := g.newPlugin(string(r.one(tagConfig)))
	if err != nil {
		return NewStatus(Error, err.Error())
	}
	g.plugin = plugin
	g.answer.numbers(tagHooks, hooksOf(plugin))
	return nil
}

func hooksOf(plugin any) (hooks []uint32) {
	for hook, implemented := range []bool{
		hookQueueSort:      is[QueueSortPlugin](plugin),
		hookPreFilter:      is[PreFilterPlugin](plugin),
		hookFilter:         is[FilterPlugin](plugin),
		hookPostFilter:     is[PostFilterPlugin](plugin),
		hookPreScore:       is[PreScorePlugin](plugin),
		hookScore:          is[ScorePlugin](plugin),
		hookNormalizeScore: is[NormalizeScorePlugin](plugin),
		hookReserve:        is[ReservePlugin](plugin),
		hookUnreserve:      is[UnreservePlugin](plugin),
		hookPermit:         is[PermitPlugin](plugin),
		hookPreBind:        is[PreBindPlugin](plugin),
		hookPostBind:       is[PostBindPlugin](plugin),
	} {
		if implemented {
			hooks = append(hooks, uint32(hook))
		}
	}
	return hooks
}

func is[I any](plugin any) bool {
	_, ok := plugin.(I)
	return ok
}

func (g *guest) takeNews(r request) {
	for _, document := range r.all(tagJob) {
		g.job, g.state = decodeJob(document), &CycleState{}
	}
	for _, payload := range r.all(tagWaited) {
		g.state.Waited = duration(int64(le.Uint64(payload)))
	}
	for _, payload := range r.all(tagCluster) {
		slot := int(le.Uint32(payload))
		for slot >= len(g.slots) {
			g.slots = append(g.slots, nil)
		}
		g.slots[slot] = decode[Cluster](payload[4:])
	}
}

func decodeJob(document []byte) *Job {
	sent := decode[struct {
		Job
		Milliseconds *int64 `json:"timeLimit"`
	}](document)
	if sent.Milliseconds != nil {
		limit := duration(*sent.Milliseconds)
		sent.TimeLimit = &limit
	}
	return &sent.Job
}

func decode[T any](document []byte) *T {
	value := new(T)
	if err := json.Unmarshal(document, value); err != nil {
		panic(err)
	}
	return value
}

func (g *guest) runHook(hook uint32, r request) *Status {
	candidates := r.one(tagCandidates)
	clusters := make([]*Cluster, len(candidates)/4)
	for i := range clusters {
		clusters[i] = g.slots[le.Uint32(candidates[4*i:])]
	}
	switch hook {
	case hookQueueSort:
		key, status := g.plugin.(QueueSortPlugin).QueueSort(g.job)
		g.answer.section(tagSortKey, le.AppendUint64(nil, uint64(key)))
		return status
	case hookPreFilter:
		names, status := g.plugin.(PreFilterPlugin).PreFilter(g.state, g.job, clusters)
		if names != nil {
			g.choose(clusters, names...)
		}
		return status
	case hookFilter:
		g.filter(g.plugin.(FilterPlugin), clusters)
	case hookPostFilter:
		name, status := g.plugin.(PostFilterPlugin).PostFilter(g.state, g.job, r.refusals(clusters))
		g.choose(clusters, name)
		return status
	case hookPreScore:
		return g.plugin.(PreScorePlugin).PreScore(g.state, g.job, clusters)
	case hookScore:
		return g.score(g.plugin.(ScorePlugin), clusters)
	case hookNormalizeScore:
		scores := r.scores(clusters)
		status := g.plugin.(NormalizeScorePlugin).NormalizeScore(g.state, g.job, scores)
		g.answer.scores(scores)
		return status
	case hookReserve:
		return g.plugin.(ReservePlugin).Reserve(g.state, g.job, clusters[0])
	case hookUnreserve:
		g.plugin.(UnreservePlugin).Unreserve(g.state, g.job, clusters[0])
	case hookPermit:
		return g.plugin.(PermitPlugin).Permit(g.state, g.job, clusters[0])
	case hookPreBind:
		return g.plugin.(PreBindPlugin).PreBind(g.state, g.job, clusters[0])
	case hookPostBind:
		g.plugin.(PostBindPlugin).PostBind(g.state, g.job, clusters[0])
	}
	return nil
}

func (g *guest) filter(plugin FilterPlugin, clusters []*Cluster) {
	verdicts := make([]*Status, len(clusters))
	for i, cluster := range clusters {
		verdicts[i] = plugin.Filter(g.state, g.job, cluster)
	}
	g.answer.verdicts(verdicts)
}

func (g *guest) score(plugin ScorePlugin, clusters []*Cluster) *Status {
	scores := make([]ClusterScore, len(clusters))
	for i, cluster := range clusters {
		score, status := plugin.Score(g.state, g.job, cluster)
		if !status.IsSuccess() {
			return status
		}
		scores[i] = ClusterScore{cluster, score}
	}
	g.answer.scores(scores)
	return nil
}

func (g *guest) choose(clusters []*Cluster, names ...string) {
	var positions []uint32
	for i, cluster := range clusters {
		if slices.Contains(names, cluster.Name) {
			positions = append(positions, uint32(i))
		}
	}
	g.answer.numbers(tagChosen, positions)
}
