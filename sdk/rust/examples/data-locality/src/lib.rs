//! Prefers the clusters that hold a job's data.
//!
//! A job lists its datasets, comma-separated, in the annotation `example.com/datasets`. A cluster
//! has the label `dataset.example.com/NAME` for each that it holds, and scores by its share of the
//! job's. With `{"required": true}`, a cluster that lacks any of them is refused.

use dispatcher_sdk::{Cluster, CycleState, Hook, Job, MAX_SCORE, Plugin, Status, parse_config};
use serde::Deserialize;

const DATASETS_ANNOTATION: &str = "example.com/datasets";
const LABEL_PREFIX: &str = "dataset.example.com/";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DataLocality {
    required: bool,
}

fn datasets(job: &Job) -> impl Iterator<Item = &str> {
    let list = job.annotation(DATASETS_ANNOTATION).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty())
}

fn holds(cluster: &Cluster, dataset: &str) -> bool {
    cluster.labels.keys().any(|key| key.strip_prefix(LABEL_PREFIX) == Some(dataset))
}

impl Plugin for DataLocality {
    const HOOKS: &[Hook] = &[Hook::Filter, Hook::Score];

    fn new(config: &str) -> Result<Self, String> {
        parse_config(config)
    }

    fn filter(&mut self, _: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        if !self.required {
            return Status::success();
        }
        match datasets(job).find(|name| !holds(cluster, name)) {
            Some(name) => Status::unresolvable(format!("lacks dataset {name}")),
            None => Status::success(),
        }
    }

    fn score(&mut self, _: &mut CycleState, job: &Job, cluster: &Cluster) -> Result<i64, Status> {
        let held = datasets(job).filter(|name| holds(cluster, name)).count();
        Ok(MAX_SCORE * held as i64 / datasets(job).count().max(1) as i64)
    }
}

dispatcher_sdk::export_plugin!(DataLocality);
