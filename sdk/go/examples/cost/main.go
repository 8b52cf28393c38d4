// Command cost prefers the cheapest cluster, by a label that holds its price.
//
// Configuration: {"label": "price", "maxPrice": 2.5}, both optional. The cheapest candidate scores
// 100, one at twice its price 50, and one without a price 0. With maxPrice, clusters that cost more
// or have no price are refused.
package main

import (
	"errors"
	"math"
	"strconv"

	"multicluster-dispatcher.dev/sdk/placement"
)

type cost struct {
	Label    string   `json:"label"`
	MaxPrice *float64 `json:"maxPrice"`
}

func newCost(config string) (*cost, error) {
	c := &cost{Label: "price"}
	err := placement.DecodeConfig(config, c)
	if c.MaxPrice != nil && *c.MaxPrice < 0 {
		err = errors.New("maxPrice must be a number, 0 or more")
	}
	return c, err
}

// price is infinite if the cluster has none.
func (c *cost) price(cluster *placement.Cluster) float64 {
	if price, err := strconv.ParseFloat(cluster.Labels[c.Label], 64); err == nil && price >= 0 {
		return price
	}
	return math.Inf(1)
}

func (c *cost) Filter(_ *placement.CycleState, _ *placement.Job, cluster *placement.Cluster) *placement.Status {
	switch price := c.price(cluster); {
	case c.MaxPrice == nil || price <= *c.MaxPrice:
		return nil
	case math.IsInf(price, 1):
		return placement.NewStatus(placement.UnschedulableAndUnresolvable, "has no price in label "+c.Label)
	default:
		return placement.NewStatus(placement.UnschedulableAndUnresolvable, "costs more than maxPrice")
	}
}

func (c *cost) PreScore(state *placement.CycleState, _ *placement.Job, clusters []*placement.Cluster) *placement.Status {
	cheapest := math.Inf(1)
	for _, cluster := range clusters {
		cheapest = min(cheapest, c.price(cluster))
	}
	if math.IsInf(cheapest, 1) {
		return placement.NewStatus(placement.Skip, "")
	}
	state.Write("cheapest", cheapest)
	return nil
}

func (c *cost) Score(state *placement.CycleState, _ *placement.Job, cluster *placement.Cluster) (int64, *placement.Status) {
	cheapest, ok := state.Read("cheapest").(float64)
	if !ok {
		return 0, placement.NewStatus(placement.Error, "preScore is not enabled")
	}
	price := c.price(cluster)
	if price <= cheapest {
		return placement.MaxScore, nil
	}
	// However close its price, it must not tie with the cheapest.
	return min(int64(math.Round(float64(placement.MaxScore)*cheapest/price)), placement.MaxScore-1), nil
}

func init() { placement.Register(newCost) }

func main() {}
