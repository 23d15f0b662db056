//! A pod's name, from the names that the kubelet gives its logs. No log is opened.

use std::fs;
use std::path::Path;

#[derive(Debug, Clone, Default)]
pub(super) struct Names {
    /// `namespace/name`.
    pub pod: Option<String>,
    pub container: Option<String>,
}

/// No name may hold an underscore, so they split cleanly.
pub(super) fn names(logs: &Path, uid: &str, container: Option<&str>) -> Option<Names> {
    let by_container = || {
        let stem = stem(&logs.join("containers"), &format!("-{}.log", container?))?;
        let (pod, rest) = stem.split_once('_')?;
        let (namespace, container) = rest.split_once('_')?;
        Some(Names { pod: Some(format!("{namespace}/{pod}")), container: Some(container.to_owned()) })
    };
    by_container().or_else(|| {
        let stem = stem(&logs.join("pods"), &format!("_{uid}"))?;
        let (namespace, pod) = stem.split_once('_')?;
        Some(Names { pod: Some(format!("{namespace}/{pod}")), container: None })
    })
}

fn stem(folder: &Path, ending: &str) -> Option<String> {
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    entries.find_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(ending)?.to_owned()))
}
