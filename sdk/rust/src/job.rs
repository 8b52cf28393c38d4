use std::collections::BTreeMap;

use serde::Deserialize;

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
