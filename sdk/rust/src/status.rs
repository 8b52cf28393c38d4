use std::time::Duration;

/// kube-scheduler's status codes.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Code {
    #[default]
    Success = 0,
    /// The plugin could not do its work. Its `failurePolicy` says what follows.
    Error = 1,
    /// Not now. The job is tried again.
    Unschedulable = 2,
    /// Not until the job, the cluster or its queues are edited.
    UnschedulableAndUnresolvable = 3,
    /// From `permit`: hold the nomination back.
    Wait = 4,
    /// From `pre_filter` or `pre_score`: leave out this plugin's `filter` or `score`.
    Skip = 5,
}

/// What a hook answers. Users read the reason in their Workload's status.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
#[must_use]
pub struct Status {
    pub code: Code,
    pub reason: String,
    /// With [`Code::Wait`], the longest to wait. With [`Code::Unschedulable`], when to ask again.
    pub timeout: Duration,
}

impl Status {
    pub fn new(code: Code, reason: impl Into<String>) -> Self {
        Status { code, reason: reason.into(), timeout: Duration::ZERO }
    }

    pub fn success() -> Self {
        Status::default()
    }

    pub fn error(reason: impl Into<String>) -> Self {
        Status::new(Code::Error, reason)
    }

    pub fn unschedulable(reason: impl Into<String>) -> Self {
        Status::new(Code::Unschedulable, reason)
    }

    /// Unschedulable, and asks for the next cycle after `delay` instead of by back-off.
    pub fn retry_after(reason: impl Into<String>, delay: Duration) -> Self {
        Status { timeout: delay, ..Status::unschedulable(reason) }
    }

    pub fn unresolvable(reason: impl Into<String>) -> Self {
        Status::new(Code::UnschedulableAndUnresolvable, reason)
    }

    pub fn wait(reason: impl Into<String>, timeout: Duration) -> Self {
        Status { timeout, ..Status::new(Code::Wait, reason) }
    }

    pub fn skip() -> Self {
        Status::new(Code::Skip, "")
    }

    pub fn is_success(&self) -> bool {
        self.code == Code::Success
    }
}
