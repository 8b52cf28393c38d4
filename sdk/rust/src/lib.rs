//! Placement plugins for multicluster-dispatcher: kube-scheduler's hooks, with clusters for nodes.
//!
//! ```
//! use dispatcher_sdk::{Cluster, CycleState, Hook, Job, Plugin, Status};
//!
//! struct InRegion(String);
//!
//! impl Plugin for InRegion {
//!     const HOOKS: &[Hook] = &[Hook::Filter];
//!
//!     fn new(config: &str) -> Result<Self, String> {
//!         Ok(InRegion(config.into()))
//!     }
//!
//!     fn filter(&mut self, _: &mut CycleState, _: &Job, cluster: &Cluster) -> Status {
//!         if cluster.label("region") == Some(&self.0) {
//!             Status::success()
//!         } else {
//!             Status::unresolvable("in another region")
//!         }
//!     }
//! }
//!
//! dispatcher_sdk::export_plugin!(InRegion);
//!
//! // A plugin is plain Rust, so its tests need no wasm.
//! let mut plugin = InRegion::new("eu").unwrap();
//! let paris = Cluster::named("paris").with_label("region", "eu");
//! assert!(plugin.filter(&mut CycleState::default(), &Job::default(), &paris).is_success());
//! ```

mod cluster;
mod config;
#[doc(hidden)]
pub mod guest;
mod job;
pub mod log;
mod plugin;
mod state;
mod status;
mod wire;

pub use cluster::{Cluster, Flavor, Queue, Quota, Taint};
pub use config::parse_config;
pub use job::{Job, PodSet};
pub use plugin::{Hook, MAX_SCORE, Plugin};
pub use state::CycleState;
pub use status::{Code, Status};

/// Makes this crate a wasm module that runs the plugin. On other targets it exports nothing.
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty) => {
        #[allow(dead_code)]
        const _: () = {
            use $crate::guest::{Guest, VERSION};

    thread_local!(static GUEST: std::cell::RefCell<Guest<$plugin>> = Default::default());

            #[cfg_attr(target_arch = "wasm32", unsafe(no_mangle))]
            extern "C" fn dispatcher_abi_version() -> u32 {
                VERSION
            }

            #[cfg_attr(target_arch = "wasm32", unsafe(no_mangle))]
            extern "C" fn dispatcher_buffer(size: usize) -> *mut u8 {
                GUEST.with_borrow_mut(|guest| guest.buffer(size).as_mut_ptr())
            }

            #[cfg_attr(target_arch = "wasm32", unsafe(no_mangle))]
            extern "C" fn dispatcher_call() -> *const u8 {
                GUEST.with_borrow_mut(|guest| guest.call().as_ptr())
            }
        };
    };
}
