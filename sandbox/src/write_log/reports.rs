//! Seatbelt's reports of allowed writes, as `log stream --style ndjson` prints them.
//!
//! Reports can be late or lost, and any process can log a line that looks like one. Only events of the kernel's
//! sandbox extension are accepted. The code is portable, so that it is tested on every system.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::Deserialize;

const KERNEL_PROCESS_ID: u32 = 0;
const KERNEL_IMAGE_PATH: &str = "/kernel";
const SENDER_IMAGE_SUFFIX: &str = "/Sandbox";

/// A write that Seatbelt allowed.
#[derive(Debug, PartialEq)]
pub struct WriteReport {
    /// The tag of the command's [`WriteLogging::Reports`](crate::WriteLogging::Reports).
    pub tag: String,
    pub path: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogEvent {
    #[serde(rename = "processID")]
    process_id: u32,
    process_image_path: String,
    sender_image_path: String,
    event_message: String,
}

/// Builds the command that prints the reports whose tags start with `tag_prefix`. It needs an admin account, and
/// exits when its standard input is closed, so that it does not outlive a killed caller.
pub fn build_report_command(tag_prefix: &str) -> Command {
    let predicate =
        format!("processID == {KERNEL_PROCESS_ID} AND eventMessage CONTAINS \"{tag_prefix}\"");
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", r#""$@" & read -r _; kill $!"#, "sh", "/usr/bin/log"])
        .args(["stream", "--style", "ndjson", "--predicate", &predicate])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    command
}

/// Returns the reports in `stream`, and skips every other line.
pub fn read_reports(stream: impl Read) -> impl Iterator<Item = WriteReport> {
    BufReader::new(stream)
        .split(b'\n')
        .map_while(Result::ok)
        .filter_map(|line| parse_report(&line))
}

/// Parses an event whose message is `Sandbox: NAME(PID) allow file-write-KIND PATH`, a newline and the tag.
/// Repeats have the prefix `N duplicate reports for `.
fn parse_report(line: &[u8]) -> Option<WriteReport> {
    let event: LogEvent = serde_json::from_slice(line).ok()?;
    if event.process_id != KERNEL_PROCESS_ID
        || event.process_image_path != KERNEL_IMAGE_PATH
        || !event.sender_image_path.ends_with(SENDER_IMAGE_SUFFIX)
    {
        return None;
    }
    let (description, tag) = event.event_message.split_once('\n')?;
    // A second newline is part of a file name, which could imitate a tag.
    if tag.contains('\n') {
        return None;
    }
    let (process, operation) = description.split_once(") allow file-write-")?;
    // In a denial, the matched text is part of the denied path.
    if process.contains(") deny") {
        return None;
    }
    let (_kind, path) = operation.split_once(' ')?;
    if !path.starts_with('/') {
        return None;
    }
    Some(WriteReport {
        tag: tag.to_owned(),
        path: path.into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build_event(message: &str) -> Value {
        json!({
            "processID": 0,
            "processImagePath": "/kernel",
            "senderImagePath": "/System/Library/Extensions/Sandbox.kext/Contents/MacOS/Sandbox",
            "eventMessage": message,
        })
    }

    fn parse_event(event: &Value) -> Option<WriteReport> {
        parse_report(event.to_string().as_bytes())
    }

    #[test]
    fn reports_and_their_repeats_are_read_among_other_lines() {
        let report = build_event("Sandbox: sh(12) allow file-write-create /p/a b\ntag-1");
        let repeat = build_event(
            "3 duplicate reports for Sandbox: sh(12) allow file-write-data /p/c\ntag-2",
        );
        let stream = format!("Filtering the log data\n{report}\n{{\"truncated\n{repeat}\n");
        let expected = [("tag-1", "/p/a b"), ("tag-2", "/p/c")].map(|(tag, path)| WriteReport {
            tag: tag.to_owned(),
            path: path.into(),
        });
        assert_eq!(Vec::from_iter(read_reports(stream.as_bytes())), expected);
    }

    #[test]
    fn events_of_other_senders_are_rejected() {
        for (field, value) in [
            ("processID", json!(501)),
            ("processImagePath", json!("/usr/bin/logger")),
            ("senderImagePath", json!("/kernel")),
        ] {
            let mut event = build_event("Sandbox: sh(12) allow file-write-data /p/a\ntag-1");
            event[field] = value;
            assert_eq!(parse_event(&event), None, "{field}");
        }
    }

    #[test]
    fn file_names_cannot_imitate_a_report() {
        for message in [
            "Sandbox: sh(12) deny(1) file-write-data /x) allow file-write-data /p/a\ntag-1",
            "Sandbox: sh(12) allow file-write-data /p/a\ntag-1\ntag-2",
            "Sandbox: sh(12) allow file-read-data /p/a\ntag-1",
        ] {
            assert_eq!(parse_event(&build_event(message)), None, "{message}");
        }
    }
}
