use std::collections::BTreeMap;

use crate::Json;

/// A worker, as the job's LocalQueue sees it. `None` stands for what the dispatcher may not read,
/// which should never rule a cluster out.
#[derive(Clone, Debug, Default, PartialEq)]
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub name: String,
    pub flavors: Vec<Flavor>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flavor {
    pub name: String,
    pub node_labels: BTreeMap<String, String>,
    /// By resource.
    pub quotas: BTreeMap<String, Quota>,
}

/// In thousandths of the resource's unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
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

    pub(crate) fn read(json: &Json) -> Self {
        Cluster {
            name: json["name"].text(),
            labels: json["labels"].map(Json::text),
            annotations: json["annotations"].map(Json::text),
            taints: json["taints"].list(Taint::read),
            device_classes: json["deviceClasses"].known().map(|each| each.list(Json::text)),
            backlog: json["backlog"].integer(),
            queue: json["queue"].known().map(Queue::read),
        }
    }
}

impl Taint {
    fn read(json: &Json) -> Self {
        Taint {
            key: json["key"].text(),
            value: json["value"].text(),
            effect: json["effect"].text(),
        }
    }
}

impl Queue {
    fn read(json: &Json) -> Self {
        Queue { name: json["name"].text(), flavors: json["flavors"].list(Flavor::read) }
    }
}

impl Flavor {
    fn read(json: &Json) -> Self {
        Flavor {
            name: json["name"].text(),
            node_labels: json["nodeLabels"].map(Json::text),
            quotas: json["quotas"].map(Quota::read),
        }
    }
}

impl Quota {
    fn read(json: &Json) -> Self {
        Quota {
            nominal: json["nominal"].integer(),
            used: json["used"].integer(),
            available: json["available"].integer(),
            capacity: json["capacity"].integer(),
        }
    }
}
