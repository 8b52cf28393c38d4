use std::collections::BTreeMap;

use serde::Deserialize;

/// A worker, as the job's LocalQueue sees it. `None` stands for what the dispatcher may not read,
/// which should never rule a cluster out.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    /// Its MultiKueueCluster's, as are the annotations.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub device_classes: Option<Vec<String>>,
    /// How many Workloads wait in the queue.
    pub backlog: i64,
    /// The ClusterQueue behind the job's LocalQueue.
    pub queue: Option<Queue>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Queue {
    pub name: String,
    pub flavors: Vec<Flavor>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Flavor {
    pub name: String,
    pub node_labels: BTreeMap<String, String>,
    /// By resource.
    pub quotas: BTreeMap<String, Quota>,
}

/// In thousandths of the resource's unit.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Quota {
    pub nominal: i64,
    pub used: i64,
    /// What a job could have now, with borrowing.
    pub available: i64,
    /// What a job could have if nothing else ran, with borrowing.
    pub capacity: i64,
}

impl Cluster {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// For tests.
    pub fn named(name: &str) -> Self {
        Cluster { name: name.into(), ..Cluster::default() }
    }

    /// For tests.
    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }
}
