//! Lines for the dispatcher's log. Those below the plugin's `logSeverity` are dropped.

use std::sync::atomic::{AtomicU32, Ordering};

static THRESHOLD: AtomicU32 = AtomicU32::new(0);

pub fn info(text: &str) {
    write(0, text);
}

pub fn warning(text: &str) {
    write(1, text);
}

pub fn error(text: &str) {
    write(2, text);
}

pub(crate) fn start(threshold: u32) {
    THRESHOLD.store(threshold, Ordering::Relaxed);
    // wasm has no standard error, so a panic's message would be lost.
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| write(3, &panic.to_string())));
}

fn write(severity: u32, text: &str) {
    if severity >= THRESHOLD.load(Ordering::Relaxed) {
        emit(severity, text);
    }
}

#[cfg(target_arch = "wasm32")]
fn emit(severity: u32, text: &str) {
    #[link(wasm_import_module = "dispatcher")]
    unsafe extern "C" {
        safe fn log(severity: u32, text: *const u8, length: usize);
    }
    log(severity, text.as_ptr(), text.len());
}

#[cfg(not(target_arch = "wasm32"))]
fn emit(_severity: u32, text: &str) {
    eprintln!("{text}");
}
