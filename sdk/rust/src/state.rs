use std::any::Any;
use std::time::Duration;

/// Scratch space for one job's cycle, holding one value of each type.
///
/// It lasts from `pre_filter` to `normalize_score`. From `reserve` on, hooks may find it empty.
#[derive(Default)]
pub struct CycleState {
    /// For how long the job has waited for a worker.
    pub waited: Duration,
    values: Vec<Box<dyn Any>>,
    pub(crate) allowed: Vec<String>,
    pub(crate) rejected: Vec<(String, String)>,
}

impl CycleState {
    pub fn write<T: Any>(&mut self, value: T) {
        self.values.retain(|each| !each.is::<T>());
        self.values.push(Box::new(value));
    }

    pub fn read<T: Any>(&self) -> Option<&T> {
        self.values.iter().find_map(|each| each.downcast_ref())
    }

    /// Lets a job go ahead that this plugin's `permit` told to wait.
    pub fn allow(&mut self, job_uid: &str) {
        self.allowed.push(job_uid.into());
    }

    /// Ends a waiting job's wait with a refusal.
    pub fn reject(&mut self, job_uid: &str, reason: &str) {
        self.rejected.push((job_uid.into(), reason.into()));
    }
}
