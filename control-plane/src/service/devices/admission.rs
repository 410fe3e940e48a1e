//! Whether a device may be given work, as pure functions.

use ara_proto::device::WorkerReport;
use ara_proto::method::fleet::WorkerState;
use ara_proto::{Code, Error, PROTOCOL, Result};
use ara_store::{Device, EnrollmentStatus, WorkerBuild};

pub fn revoked_error(device_name: &str) -> Error {
    let message = format!("the device `{device_name}` has been revoked");
    Error::new(Code::DeviceRevoked, message)
}

/// Fails with the reason why `device` gets no work, if there is one.
pub fn check_admission(device: &Device, builds: &[WorkerBuild]) -> Result<()> {
    let name = &device.name;
    match device.enrollment_status {
        EnrollmentStatus::Revoked => return Err(revoked_error(name)),
        EnrollmentStatus::Pending => {
            let message = format!("the device `{name}` awaits an admin's approval");
            let hint = format!("An admin runs `ara device approve {}`", device.id);
            return Err(Error::new(Code::AwaitingApproval, message).with_hint(hint));
        }
        EnrollmentStatus::Enrolled => {}
    }
    if let Some(worker) = &device.worker {
        check_worker_trust(name, worker, builds)?;
    }
    if device.paused {
        let message = format!("the device `{name}` is paused");
        return Err(Error::new(Code::DevicePaused, message));
    }
    Ok(())
}

/// Fails unless this Hub speaks the device protocol version `protocol`. Agents of every version
/// display this error, and report themselves as untrusted on its code.
pub fn check_protocol(device_name: &str, protocol: u32) -> Result<()> {
    if PROTOCOL.contains(&protocol) {
        return Ok(());
    }
    let error = if protocol < *PROTOCOL.start() {
        let message = format!(
            "Ara on the device `{device_name}` speaks protocol {protocol}, and this Hub requires \
             protocol {}: upgrade that device",
            PROTOCOL.start()
        );
        Error::new(Code::WorkerNotTrusted, message).with_hint(format!(
            "Upgrade Ara on `{device_name}` to the Hub's version, {}, and restart its agent",
            ara_proto::VERSION
        ))
    } else {
        let message = format!(
            "Ara on the device `{device_name}` speaks protocol {protocol}, and this Hub supports \
             at most protocol {}: upgrade the Hub",
            PROTOCOL.end()
        );
        Error::new(Code::WorkerNotTrusted, message).with_hint("Upgrade Ara on the Hub's host")
    };
    Err(error)
}

fn check_worker_trust(
    device_name: &str,
    worker: &WorkerReport,
    builds: &[WorkerBuild],
) -> Result<()> {
    let WorkerReport { identity, checksum } = worker;
    let is_compatible =
        identity.min_protocol <= *PROTOCOL.end() && *PROTOCOL.start() <= identity.max_protocol;
    let mut hint = format!(
        "Reinstall Ara there or, if this build is yours, have an admin run `ara worker trust {checksum}`"
    );
    let reason = match builds.iter().find(|build| build.checksum == *checksum) {
        _ if !is_compatible => {
            if identity.max_protocol < *PROTOCOL.start() {
                hint = format!("Upgrade Ara on `{device_name}`, and restart its agent");
            }
            "does not speak this Hub's protocol"
        }
        Some(build) if build.state == WorkerState::Retired => "has been retired",
        Some(build) if build.state == WorkerState::Trusted => {
            if build
                .identity
                .as_ref()
                .is_none_or(|trusted| trusted == identity)
            {
                return Ok(());
            }
            "does not report the version that its checksum was trusted for"
        }
        _ => "is not trusted",
    };
    let message = format!(
        "the worker on `{device_name}` ({:.40}, {:.40}, {checksum:.12}) {reason}",
        identity.version, identity.platform
    );
    Err(Error::new(Code::WorkerNotTrusted, message)
        .with_hint(hint)
        .with_details(|details| details.checksum = Some(*checksum)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn current_protocol_is_accepted() {
        assert_eq!(check_protocol("laptop", *PROTOCOL.end()), Ok(()));
    }

    #[test]
    fn older_protocol_says_to_upgrade_the_device() {
        let error = check_protocol("laptop", 1).unwrap_err();
        assert_eq!(error.code, Code::WorkerNotTrusted);
        assert!(error.message.ends_with("upgrade that device"), "{error}");
        assert!(error.message.contains("`laptop`"), "{error}");
    }

    #[test]
    fn newer_protocol_says_to_upgrade_the_hub() {
        let error = check_protocol("laptop", PROTOCOL.end() + 1).unwrap_err();
        assert_eq!(error.code, Code::WorkerNotTrusted);
        assert!(error.message.ends_with("upgrade the Hub"), "{error}");
    }
}
