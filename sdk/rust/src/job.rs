use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::wire::duration;

/// The job that is being placed. Amounts are thousandths of a resource's unit.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    /// The Workload's.
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// Such as `batch/job`.
    pub kind: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The LocalQueue's name.
    pub queue: String,
    pub priority: i64,
    /// An RFC 3339 time.
    pub created: String,
    /// `created` as a Unix time in milliseconds, or 0.
    pub created_at: i64,
    /// The longest that it can run, if it states that.
    #[serde(deserialize_with = "from_milliseconds")]
    pub time_limit: Option<Duration>,
    /// Set only for `queue_sort`. To order by it lets namespaces take turns.
    pub turn: i64,
    /// Of all its pods together.
    pub requests: BTreeMap<String, i64>,
    pub pod_sets: Vec<PodSet>,
    pub device_classes: Vec<String>,
    /// The clusters that evicted or lost it before, the latest last.
    pub failed_on: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSet {
    pub name: String,
    pub count: i64,
    /// Of one pod.
    pub requests: BTreeMap<String, i64>,
    pub node_selector: BTreeMap<String, String>,
    pub images: Vec<String>,
}

impl Job {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// For tests.
    pub fn with_annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }
}

fn from_milliseconds<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Duration>, D::Error> {
    Ok(Option::deserialize(json)?.map(duration))
}
