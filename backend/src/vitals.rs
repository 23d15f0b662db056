//! When each of this server's workers last did its job.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use gpuward_protocol::Timestamp;

#[derive(Default)]
pub struct Vitals(Mutex<HashMap<&'static str, Timestamp>>);

impl Vitals {
    pub fn note_success(&self, worker: &'static str, at: Timestamp) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(worker, at);
    }

    pub fn has_worked_since(&self, worker: &str, since: Timestamp) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(worker).is_some_and(|&at| at >= since)
    }
}
