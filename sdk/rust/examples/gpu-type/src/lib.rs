//! Sends a job where the GPUs that it accepts are, best first.
//!
//! A job lists GPU types, best first, in the annotation `example.com/gpu-types`. A cluster offers a
//! type if its queue has a flavor whose node label `nvidia.com/gpu.product` (or the configuration's
//! `label`) names it. The job still needs a node selector to keep off that cluster's other flavors.

use dispatcher_sdk::{
    Cluster, CycleState, Hook, Job, MAX_SCORE, Plugin, Queue, Status, parse_config,
};
use serde::Deserialize;

const TYPES_ANNOTATION: &str = "example.com/gpu-types";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GpuType {
    label: String,
}

impl Default for GpuType {
    fn default() -> Self {
        GpuType { label: "nvidia.com/gpu.product".into() }
    }
}

fn accepted(job: &Job) -> impl Iterator<Item = &str> {
    let list = job.annotation(TYPES_ANNOTATION).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty())
}

impl GpuType {
    /// The position of the first accepted type that the queue offers.
    fn best(&self, job: &Job, queue: &Queue) -> Option<usize> {
        let offered = || queue.flavors.iter().filter_map(|each| each.node_labels.get(&self.label));
        accepted(job).position(|name| offered().any(|each| each == name))
    }
}

impl Plugin for GpuType {
    const HOOKS: &[Hook] = &[Hook::PreFilter, Hook::Filter, Hook::Score];

    fn new(config: &str) -> Result<Self, String> {
        parse_config(config)
    }

    fn pre_filter(
        &mut self,
        _: &mut CycleState,
        job: &Job,
        _: &[&Cluster],
    ) -> Result<Option<Vec<String>>, Status> {
        if accepted(job).next().is_some() { Ok(None) } else { Err(Status::skip()) }
    }

    fn filter(&mut self, _: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        match &cluster.queue {
            Some(queue) if self.best(job, queue).is_none() => {
                Status::unresolvable("has none of the job's GPU types")
            }
            // A queue that the dispatcher may not read could have any type.
            _ => Status::success(),
        }
    }

    fn score(&mut self, _: &mut CycleState, job: &Job, cluster: &Cluster) -> Result<i64, Status> {
        let count = accepted(job).count() as i64;
        let best = cluster.queue.as_ref().and_then(|queue| self.best(job, queue));
        Ok(best.map_or(0, |position| MAX_SCORE * (count - position as i64) / count))
    }
}

dispatcher_sdk::export_plugin!(GpuType);
