//! The driver's three versions, and its device files.

use gpuward_protocol::agent::{DriverFiles, DriverState, Status};
use gpuward_protocol::{Class, FindingKind, Severity};

use super::{Concern, Words, quoted, some_of};

pub(super) fn libraries_differ(files: &DriverFiles) -> bool {
    let both = files.loaded_version.as_ref().zip(files.library_version.as_ref());
    both.is_some_and(|(loaded, library)| loaded != library)
}

pub(super) fn versions(files: &DriverFiles) -> Option<Concern> {
    let loaded = files.loaded_version.as_deref()?;
    let versions = [
        ("Loaded module", &files.loaded_version),
        ("Module on disk", &files.installed_version),
        ("Libraries", &files.library_version),
    ];
    let line =
        |(what, version): (&str, &Option<String>)| Some(format!("{what}: {}", quoted(version.as_ref()?)));
    let mut evidence: Vec<_> = versions.into_iter().filter_map(line).collect();
    evidence.extend(files.installer_errors.iter().map(|line| format!("Installer's log: {}", quoted(line))));

    let (severity, title, subject, words) = if libraries_differ(files) {
        let library = files.library_version.as_deref()?;
        let advice = match files.installed_version.as_deref() {
            Some(installed) if installed != library => {
                "Install the kernel module and the libraries of one driver version, then reboot. A \
                 reboot alone will not help, because the module on disk does not match the libraries \
                 either."
            }
            _ => "Let running jobs finish, then reboot, or unload and load the driver's modules.",
        };
        let words = Words {
            summary: format!(
                "The loaded kernel module is {} and the driver's libraries are {}, as after an \
                 upgrade with no reboot. Running jobs go on, and new ones fail.",
                quoted(loaded),
                quoted(library)
            ),
            evidence,
            not_checked: "Copies of the libraries outside the usual folders.",
            advice,
        };
        (Severity::Critical, "The driver's libraries do not match its kernel module", "libraries", words)
    } else {
        let installed = files.installed_version.as_deref().filter(|&installed| installed != loaded)?;
        let words = Words {
            summary: format!(
                "The kernel module on disk is {}, and the loaded one is {}. Nothing fails now, but \
                 the next boot will load a different driver.",
                quoted(installed),
                quoted(loaded)
            ),
            evidence,
            not_checked: "The modules of other kernels, and a copy in the initial RAM disk.",
            advice: "Before the next boot, check that the libraries will be of the same version as the \
                     module on disk.",
        };
        (Severity::Info, "The next boot will load a different driver", "installed module", words)
    };
    Some(Concern {
        finding: words.finding(FindingKind::DriverLibraryMismatch, Class::Driver),
        severity,
        title: title.to_owned(),
        subject: subject.to_owned(),
        affected: Vec::new(),
    })
}

pub(super) fn device_files(files: &DriverFiles, status: &Status) -> Option<Concern> {
    let missing = files.missing_device_files.as_ref().filter(|missing| !missing.is_empty())?;
    // NVML makes some of them as it starts, and with no module their absence is only a symptom.
    if status.driver.state.is_unread() || status.driver.state == DriverState::NotLoaded {
        return None;
    }
    let words = Words {
        summary: format!(
            "The driver is loaded, but the host lacks {}. CUDA cannot start for ordinary users.",
            some_of(missing.iter().map(|file| quoted(file)))
        ),
        evidence: missing.iter().map(|file| format!("{} does not exist", quoted(file))).collect(),
        not_checked: "Whether a udev rule or a start-up script was meant to make them.",
        advice: "Install nvidia-modprobe with its set-user-id bit, which makes the files on first \
                 use. To make them now, run nvidia-smi and nvidia-modprobe -u -c 0 as root.",
    };
    Some(Concern {
        finding: words.finding(FindingKind::DeviceFilesMissing, Class::Configuration),
        severity: Severity::Warning,
        title: "The driver's device files are missing".to_owned(),
        subject: "device files".to_owned(),
        affected: Vec::new(),
    })
}
