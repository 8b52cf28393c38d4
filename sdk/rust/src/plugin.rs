use crate::{Cluster, CycleState, Job, Status};

pub const MAX_SCORE: i64 = 100;

/// The methods of [`Plugin`], in the order in which they are called.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Hook {
    QueueSort = 12,
    PreFilter = 1,
    Filter = 2,
    PostFilter = 3,
    PreScore = 4,
    Score = 5,
    NormalizeScore = 6,
    Reserve = 7,
    Unreserve = 8,
    Permit = 9,
    PreBind = 10,
    PostBind = 11,
}

/// Write the methods that you need, and list them in `HOOKS`.
///
/// A plugin's fields outlive a cycle, but not a panic, a reload or a restart.
#[allow(unused_variables)]
pub trait Plugin: Sized {
    /// The dispatcher calls these and no others.
    const HOOKS: &[Hook];

    /// `config` is the profile's `guestConfig`. An error stops the dispatcher from starting.
    fn new(config: &str) -> Result<Self, String>;

    /// Among jobs of one priority, the lowest number goes first.
    ///
    /// It is asked when the job joins the queue, and again after an edit, a reload or a restart.
    /// So answer from the job alone, or the job may lose its place.
    fn queue_sort(&mut self, job: &Job) -> Result<i64, Status> {
        Ok(0)
    }

    /// Prepare for `filter`, skip it, refuse every cluster, or name the only ones to consider.
    fn pre_filter(
        &mut self,
        state: &mut CycleState,
        job: &Job,
        clusters: &[&Cluster],
    ) -> Result<Option<Vec<String>>, Status> {
        Ok(None)
    }

    /// Refuse the cluster if the job must not go there.
    fn filter(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        Status::success()
    }

    /// Called when no cluster is left. The one that it names is put through the filters once more.
    fn post_filter(
        &mut self,
        state: &mut CycleState,
        job: &Job,
        refusals: &[(&Cluster, Status)],
    ) -> Result<Option<String>, Status> {
        Err(Status::unschedulable(""))
    }

    /// Prepare for `score`, or skip it.
    fn pre_score(&mut self, state: &mut CycleState, job: &Job, clusters: &[&Cluster]) -> Status {
        Status::success()
    }

    /// Higher is better. After `normalize_score` it must lie between 0 and [`MAX_SCORE`].
    fn score(
        &mut self,
        state: &mut CycleState,
        job: &Job,
        cluster: &Cluster,
    ) -> Result<i64, Status> {
        Ok(0)
    }

    /// Change the scores in place, but not their order.
    fn normalize_score(
        &mut self,
        state: &mut CycleState,
        job: &Job,
        scores: &mut [(&Cluster, i64)],
    ) -> Status {
        Status::success()
    }

    /// The cluster is about to be nominated. A job may have several nominees at once.
    fn reserve(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        Status::success()
    }

    /// The job will not run there after all. This may come without a `reserve` before it.
    fn unreserve(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) {}

    /// Allow the nomination, refuse it, or hold it back with [`Status::wait`].
    fn permit(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        Status::success()
    }

    /// The cluster has admitted the job. This is the last chance to refuse it.
    fn pre_bind(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) -> Status {
        Status::success()
    }

    /// The job has been sent to the cluster.
    fn post_bind(&mut self, state: &mut CycleState, job: &Job, cluster: &Cluster) {}
}
