//! Prefers the cheapest cluster, by a label that holds its price.
//!
//! Configuration: `{"label": "price", "maxPrice": 2.5}`, both optional. The cheapest candidate
//! scores 100, one at twice its price 50, and one without a price 0. With `maxPrice`, clusters that
//! cost more or have no price are refused.

use dispatcher_sdk::{Cluster, CycleState, Hook, Job, MAX_SCORE, Plugin, Status, parse_config};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Cost {
    label: String,
    max_price: Option<f64>,
}

impl Default for Cost {
    fn default() -> Self {
        Cost { label: "price".into(), max_price: None }
    }
}

struct Cheapest(f64);

impl Cost {
    fn price(&self, cluster: &Cluster) -> Option<f64> {
        cluster.label(&self.label)?.parse().ok().filter(is_price)
    }
}

fn is_price(number: &f64) -> bool {
    number.is_finite() && *number >= 0.0
}

impl Plugin for Cost {
    const HOOKS: &[Hook] = &[Hook::Filter, Hook::PreScore, Hook::Score];

    fn new(config: &str) -> Result<Self, String> {
        let cost: Cost = parse_config(config)?;
        if !cost.max_price.iter().all(is_price) {
            return Err("maxPrice must be a number, 0 or more".into());
        }
        Ok(cost)
    }

    fn filter(&mut self, _: &mut CycleState, _: &Job, cluster: &Cluster) -> Status {
        let Some(max_price) = self.max_price else { return Status::success() };
        match self.price(cluster) {
            Some(price) if price <= max_price => Status::success(),
            Some(_) => Status::unresolvable("costs more than maxPrice"),
            None => Status::unresolvable(format!("has no price in label {}", self.label)),
        }
    }

    fn pre_score(&mut self, state: &mut CycleState, _: &Job, clusters: &[&Cluster]) -> Status {
        let prices = clusters.iter().filter_map(|cluster| self.price(cluster));
        let Some(cheapest) = prices.reduce(f64::min) else { return Status::skip() };
        state.write(Cheapest(cheapest));
        Status::success()
    }

    fn score(&mut self, state: &mut CycleState, _: &Job, cluster: &Cluster) -> Result<i64, Status> {
        let Cheapest(cheapest) =
            state.read().ok_or_else(|| Status::error("preScore is not enabled"))?;
        Ok(match self.price(cluster) {
            None => 0,
            Some(price) if price <= *cheapest => MAX_SCORE,
            // However close its price, it must not tie with the cheapest.
            Some(price) => {
                ((MAX_SCORE as f64 * cheapest / price).round() as i64).min(MAX_SCORE - 1)
            }
        })
    }
}

dispatcher_sdk::export_plugin!(Cost);

#[cfg(test)]
mod tests {
    use super::*;

    fn priced(price: &str) -> Cluster {
        Cluster::named(price).with_label("price", price)
    }

    fn scores(prices: &[&str]) -> Vec<i64> {
        let (mut cost, mut state, job) =
            (Cost::new("").unwrap(), CycleState::default(), Job::default());
        let clusters: Vec<_> = prices.iter().map(|price| priced(price)).collect();
        assert!(cost.pre_score(&mut state, &job, &Vec::from_iter(&clusters)).is_success());
        clusters.iter().map(|cluster| cost.score(&mut state, &job, cluster).unwrap()).collect()
    }

    #[test]
    fn scores_in_proportion_to_the_cheapest() {
        assert_eq!(scores(&["4", "1", "2.0", "1.001", "NaN", "free"]), [25, 100, 50, 99, 0, 0]);
    }

    #[test]
    fn a_free_cluster_wins_outright() {
        assert_eq!(scores(&["0", "0.1"]), [100, 0]);
    }

    #[test]
    fn refuses_what_costs_too_much_or_has_no_price() {
        let mut cost = Cost::new(r#"{"maxPrice": 2}"#).unwrap();
        let passes = ["2", "2.01", "free"].map(|price| {
            cost.filter(&mut CycleState::default(), &Job::default(), &priced(price)).is_success()
        });
        assert_eq!(passes, [true, false, false]);
    }

    #[test]
    fn refuses_a_misspelled_key() {
        assert!(Cost::new(r#"{"maxprice": 2}"#).is_err());
    }
}
