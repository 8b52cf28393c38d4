//! Keeps jobs in the configured region, and prefers the cluster with the most renewable power.

use dispatcher_sdk::{Cluster, CycleState, Hook, Job, MAX_SCORE, Plugin, Status, parse_config};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Greenest {
    region: Option<String>,
}

impl Plugin for Greenest {
    const HOOKS: &[Hook] = &[Hook::Filter, Hook::Score];

    fn new(config: &str) -> Result<Self, String> {
        parse_config(config)
    }

    fn filter(&mut self, _: &mut CycleState, _: &Job, cluster: &Cluster) -> Status {
        match self.region.as_deref() {
            Some(region) if cluster.label("region") != Some(region) => {
                Status::unresolvable(format!("not in region {region}"))
            }
            _ => Status::success(),
        }
    }

    fn score(&mut self, _: &mut CycleState, _: &Job, cluster: &Cluster) -> Result<i64, Status> {
        let percent = cluster.label("renewable").and_then(|text| text.parse().ok());
        Ok(percent.unwrap_or(0).clamp(0, MAX_SCORE))
    }
}

dispatcher_sdk::export_plugin!(Greenest);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_other_regions() {
        let mut plugin = Greenest::new(r#"{"region": "eu"}"#).unwrap();
        let ohio = Cluster::named("ohio").with_label("region", "us");

        let status = plugin.filter(&mut CycleState::default(), &Job::default(), &ohio);

        assert_eq!(status, Status::unresolvable("not in region eu"));
    }
}
