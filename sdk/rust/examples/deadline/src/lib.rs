//! Orders the queue by the latest time at which each job can start and still meet its deadline.
//!
//! A job's deadline is some seconds after its creation: those in its annotation
//! `example.com/deadline-seconds`, or else its namespace's, or else a day. Its time limit, if it
//! has one, says how long before that it must start. No job starves, since a job that is created
//! after that time comes behind it.
//!
//! Configuration: `{"seconds": 86400, "namespaces": {"ci": 900}}`, both optional.

use std::collections::BTreeMap;
use std::time::Duration;

use dispatcher_sdk::{Hook, Job, Plugin, Status, parse_config};
use serde::Deserialize;

const ANNOTATION: &str = "example.com/deadline-seconds";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Deadline {
    seconds: u32,
    namespaces: BTreeMap<String, u32>,
}

impl Default for Deadline {
    fn default() -> Self {
        Deadline { seconds: 24 * 3600, namespaces: BTreeMap::new() }
    }
}

impl Plugin for Deadline {
    const HOOKS: &[Hook] = &[Hook::QueueSort];

    fn new(config: &str) -> Result<Self, String> {
        parse_config(config)
    }

    fn queue_sort(&mut self, job: &Job) -> Result<i64, Status> {
        let unreadable =
            |_| Status::error(format!("{ANNOTATION} must be a whole number of seconds"));
        let seconds = match job.annotation(ANNOTATION) {
            Some(text) => text.parse().map_err(unreadable)?,
            None => *self.namespaces.get(&job.namespace).unwrap_or(&self.seconds),
        };
        let allowed = Duration::from_secs(seconds.into());
        let slack = allowed.saturating_sub(job.time_limit.unwrap_or_default());
        Ok(job.created_at + slack.as_millis() as i64)
    }
}

dispatcher_sdk::export_plugin!(Deadline);
