//! Turns the dispatcher's batched requests into calls of a [`Plugin`]. For `export_plugin!` alone.

use serde::de::DeserializeOwned;

use crate::wire::{Request, Response, duration, split_u32, tag, text};
use crate::{Cluster, CycleState, Hook, Job, Plugin, Status, log};

pub const VERSION: u32 = 1;
const START: u32 = 0;

pub struct Guest<P> {
    request: Vec<u8>,
    response: Vec<u8>,
    running: Option<Running<P>>,
}

impl<P> Default for Guest<P> {
    fn default() -> Self {
        Guest { request: Vec::new(), response: Vec::new(), running: None }
    }
}

impl<P: Plugin> Guest<P> {
    pub fn buffer(&mut self, size: usize) -> &mut [u8] {
        self.request.resize(size, 0);
        &mut self.request
    }

    pub fn call(&mut self) -> &[u8] {
        let request = Request::read(&self.request);
        let mut response = Response::default();
        let outcome = if request.hook == START {
            Running::start(&request, &mut response).map(|running| self.running = Some(running))
        } else {
            self.running
                .as_mut()
                .expect("the plugin has not started")
                .serve(&request, &mut response)
        };
        if let Err(status) = outcome {
            response.status(tag::STATUS, &status);
        }
        self.response = response.finish();
        &self.response
    }
}

struct Running<P> {
    plugin: P,
    slots: Vec<Cluster>,
    job: Job,
    state: CycleState,
}

impl<P: Plugin> Running<P> {
    fn start(request: &Request, response: &mut Response) -> Result<Self, Status> {
        log::start(request.u32s(tag::LOG_SEVERITY).next().unwrap_or_default());
        let plugin = P::new(text(request.one(tag::CONFIG))).map_err(Status::error)?;
        response.u32s(tag::HOOKS, P::HOOKS.iter().map(|hook| *hook as u32));
        Ok(Running { plugin, slots: Vec::new(), job: Job::default(), state: CycleState::default() })
    }

    fn serve(&mut self, request: &Request, response: &mut Response) -> Result<(), Status> {
        self.read_updates(request);
        let outcome = self.run_hook(request, response);
        for uid in self.state.allowed.drain(..) {
            response.section(tag::ALLOW, uid.as_bytes());
        }
        for (uid, reason) in self.state.rejected.drain(..) {
            response.section(tag::REJECT, [uid, reason].join("\0").as_bytes());
        }
        outcome
    }

    fn read_updates(&mut self, request: &Request) {
        for document in request.all(tag::JOB) {
            self.job = parse(document);
            self.state = CycleState::default();
        }
        for milliseconds in request.i64s(tag::WAITED) {
            self.state.waited = duration(milliseconds);
        }
        for payload in request.all(tag::CLUSTER) {
            let (slot, document) = split_u32(payload);
            let slot = slot as usize;
            if slot >= self.slots.len() {
                self.slots.resize_with(slot + 1, Cluster::default);
            }
            self.slots[slot] = parse(document);
        }
    }

    fn run_hook(&mut self, request: &Request, response: &mut Response) -> Result<(), Status> {
        let Running { plugin, slots, job, state } = self;
        let candidates = request.u32s(tag::CANDIDATES);
        let clusters: Vec<_> = candidates.map(|slot| &slots[slot as usize]).collect();
        let each = clusters.iter().copied();
        let hook = P::HOOKS.iter().find(|hook| **hook as u32 == request.hook);
        match hook.expect("the plugin did not name this hook") {
            Hook::QueueSort => response.i64s(tag::SORT_KEY, [plugin.queue_sort(job)?]),
            Hook::PreFilter => {
                if let Some(names) = plugin.pre_filter(state, job, &clusters)? {
                    response.u32s(tag::CHOSEN, positions(&clusters, &names));
                }
            }
            Hook::Filter => {
                response.verdicts(each.map(|cluster| plugin.filter(state, job, cluster)))
            }
            Hook::PostFilter => {
                let refusals: Vec<_> = each.zip(request.verdicts()).collect();
                if let Some(name) = plugin.post_filter(state, job, &refusals)? {
                    response.u32s(tag::CHOSEN, positions(&clusters, &[name]));
                }
            }
            Hook::PreScore => check(plugin.pre_score(state, job, &clusters))?,
            Hook::Score => {
                let scores = each.map(|cluster| plugin.score(state, job, cluster));
                response.i64s(tag::SCORES, scores.collect::<Result<Vec<_>, _>>()?);
            }
            Hook::NormalizeScore => {
                let mut scores: Vec<_> = each.zip(request.i64s(tag::SCORES)).collect();
                check(plugin.normalize_score(state, job, &mut scores))?;
                response.i64s(tag::SCORES, scores.into_iter().map(|(_, score)| score));
            }
            Hook::Reserve => check(plugin.reserve(state, job, clusters[0]))?,
            Hook::Unreserve => plugin.unreserve(state, job, clusters[0]),
            Hook::Permit => check(plugin.permit(state, job, clusters[0]))?,
            Hook::PreBind => check(plugin.pre_bind(state, job, clusters[0]))?,
            Hook::PostBind => plugin.post_bind(state, job, clusters[0]),
        }
        Ok(())
    }
}

fn check(status: Status) -> Result<(), Status> {
    if status.is_success() { Ok(()) } else { Err(status) }
}

fn parse<T: DeserializeOwned>(document: &[u8]) -> T {
    serde_json::from_str(text(document)).expect("the request's document is malformed")
}

fn positions(clusters: &[&Cluster], names: &[String]) -> impl Iterator<Item = u32> {
    (0..).zip(clusters).filter(|(_, cluster)| names.contains(&cluster.name)).map(|(n, _)| n)
}
