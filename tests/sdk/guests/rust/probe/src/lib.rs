//! `Probe` of tests/sdk/policies.py, in Rust.

use std::time::Duration;

use dispatcher_sdk::{Cluster, Code, CycleState, Hook, Job, Plugin, Status, log};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Probe {
    reserved: bool,
    last_bound: String,
}

struct JobName(String);
struct Exempt(String);

fn echo(job: &Job, cluster: &Cluster) -> String {
    let pods = &job.pod_sets[0];
    let taint = &cluster.taints[0];
    let mut text = format!(
        "{} {} {} {} {} {} {} {} {} {} {} {} {} | {} {} {} {} {} | {} {} {} {} {} {}",
        job.uid,
        job.namespace,
        job.name,
        job.kind,
        job.labels["team"],
        job.queue,
        job.priority,
        job.created,
        job.created_at,
        job.time_limit.map_or(-1, |limit| limit.as_millis() as i64),
        job.requests["memory"],
        job.device_classes[0],
        job.failed_on[0],
        pods.name,
        pods.count,
        pods.requests["cpu"],
        pods.node_selector["disk"],
        pods.images[0],
        cluster.annotations["note"],
        taint.key,
        taint.value,
        taint.effect,
        cluster.backlog,
        cluster.device_classes.as_ref().map_or(-1, |classes| classes.len() as i64),
    );
    if let Some(queue) = &cluster.queue {
        let flavor = &queue.flavors[0];
        let cpu = flavor.quotas["cpu"];
        text += &format!(
            " | {} {} {} {} {} {} {}",
            queue.name,
            flavor.name,
            flavor.node_labels["disk"],
            cpu.nominal,
            cpu.used,
            cpu.available,
            cpu.capacity,
        );
    }
    text
}

impl Plugin for Probe {
    const HOOKS: &[Hook] = &[
        Hook::QueueSort,
        Hook::PreFilter,
        Hook::Filter,
        Hook::PostFilter,
        Hook::PreScore,
        Hook::Score,
        Hook::NormalizeScore,
        Hook::Reserve,
        Hook::Unreserve,
        Hook::Permit,
        Hook::PreBind,
        Hook::PostBind,
    ];

    fn new(_: &str) -> Result<Self, String> {
        Ok(Probe::default())
    }

    fn queue_sort(&mut self, job: &Job) -> Result<i64, Status> {
        assert!(job.annotation("do") != Some("panic"), "asked to");
        let key = job.annotation("key").map_or(Ok(job.turn), str::parse);
        key.map_err(|_| Status::error("bad key"))
    }

    fn pre_filter(
        &mut self,
        state: &mut CycleState,
        job: &Job,
        _: &[&Cluster],
    ) -> Result<Option<Vec<String>>, Status> {
        state.write(JobName(job.name.clone()));
        match job.annotation("do") {
            Some("skip") => return Err(Status::skip()),
            Some("panic") => panic!("asked to"),
            Some("log") => {
                log::info("quietly");
                log::warning("loudly");
            }
            Some("hoard") => loop {
                std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));
            },
            _ => {}
        }
        Ok(job.annotation("only").map(|names| names.split_whitespace().map(Into::into).collect()))
    }

    fn filter(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        let exempt = state.read().is_some_and(|Exempt(name)| *name == cluster.name);
        let JobName(name) = state.read().unwrap();
        match cluster.label("refuse") {
            _ if job.annotation("do") == Some("echo") => Status::unresolvable(echo(job, cluster)),
            Some("softly") if !exempt => Status::unschedulable(format!("not {name}")),
            Some("for-a-minute") if state.waited < MINUTE => {
                Status::retry_after("too early", MINUTE - state.waited)
            }
            Some("firmly") => Status::unresolvable("never"),
            _ => Status::success(),
        }
    }

    fn post_filter(
        &mut self,
        state: &mut CycleState,
        job: &Job,
        refusals: &[(&Cluster, Status)],
    ) -> Result<Option<String>, Status> {
        let soft = refusals.iter().find(|(_, status)| {
            status.code == Code::Unschedulable && status.reason.ends_with(&job.name)
        });
        let (cluster, _) = soft.ok_or(Status::unschedulable(""))?;
        state.write(Exempt(cluster.name.clone()));
        Ok(Some(cluster.name.clone()))
    }

    fn pre_score(&mut self, _: &mut CycleState, job: &Job, _: &[&Cluster]) -> Status {
        if job.annotation("do") == Some("skip") { Status::skip() } else { Status::success() }
    }

    fn score(&mut self, _: &mut CycleState, _: &Job, cluster: &Cluster) -> Result<i64, Status> {
        cluster.label("size").unwrap_or("1").parse().map_err(|_| Status::error("bad size"))
    }

    fn normalize_score(
        &mut self,
        _: &mut CycleState,
        _: &Job,
        scores: &mut [(&Cluster, i64)],
    ) -> Status {
        let largest = scores.iter().map(|(_, score)| *score).max().unwrap();
        scores.iter_mut().for_each(|(_, score)| *score = *score * 100 / largest);
        Status::success()
    }

    fn reserve(&mut self, _: &mut CycleState, _: &Job, _: &Cluster) -> Status {
        let taken = std::mem::replace(&mut self.reserved, true);
        if taken { Status::unschedulable("taken") } else { Status::success() }
    }

    fn unreserve(&mut self, _: &mut CycleState, _: &Job, _: &Cluster) {
        self.reserved = false;
    }

    fn permit(&mut self, state: &mut CycleState, job: &Job, _: &Cluster) -> Status {
        if let Some(uid) = job.annotation("allow") {
            state.allow(uid);
        } else if let Some(uid) = job.annotation("reject") {
            state.reject(uid, "outbid");
        } else {
            return Status::wait("for a partner", Duration::from_millis(1500));
        }
        Status::success()
    }

    fn pre_bind(&mut self, _: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        if self.last_bound == cluster.name {
            return Status::unschedulable(format!("{} is one too many", job.name));
        }
        Status::success()
    }

    fn post_bind(&mut self, _: &mut CycleState, _: &Job, cluster: &Cluster) {
        self.last_bound = cluster.name.clone();
    }
}

dispatcher_sdk::export_plugin!(Probe);
