//! A Hub and two devices, with fault injection.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use rustix::process::Signal;

use crate::harness::*;

pub const DEVICES: [&str; 2] = ["laptop", "desktop"];
/// The duration of a fault that does not end by itself.
const FAULT_DURATION: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    KillHub,
    KillAgent,
    KillWorker,
    FreezeHub,
    FreezeAgent,
    FreezeWorker,
    DropRequests,
    DropResponses,
    DuplicateRequests,
    Partition,
    SkewClock,
    FillHubDisk,
    FillDeviceDisk,
}

/// Whether the fleet supports full disks and clock skew, which require root and faketime.
#[derive(Clone, Copy, PartialEq)]
pub enum HostFaults {
    Enabled,
    Disabled,
}

pub struct Fleet {
    agents: [Option<Process>; 2],
    /// The Hub's disk, followed by each device's. Empty unless host faults are enabled.
    disks: Vec<Disk>,
    pub homes: [Home; 2],
    pub hub: Hub,
    proxy: Proxy,
}

/// A tmpfs mounted on an `ARA_HOME`.
struct Disk(PathBuf);

impl Disk {
    fn mount(directory: &Path) -> Self {
        std::fs::create_dir(directory).unwrap();
        run_command(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=4g,mode=700", "tmpfs"])
                .arg(directory),
        )
        .expect_success();
        Self(directory.to_owned())
    }

    /// Temporarily shrinks the file system to its used size.
    fn fill(&self) {
        let resize = |bytes: u64| {
            run_command(
                Command::new("mount")
                    .arg(format!("-oremount,size={bytes}"))
                    .arg(&self.0),
            )
            .status
                == 0
        };
        wait_until_true("the disk is full", || {
            let disk = rustix::fs::statvfs(&self.0).unwrap();
            resize((disk.f_blocks - disk.f_bfree) * disk.f_frsize)
        });
        std::thread::sleep(2 * FAULT_DURATION);
        assert!(resize(4 << 30));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

impl Fleet {
    pub fn start(host_faults: HostFaults) -> Self {
        let mut hub = Hub::new(&["--shutdown-timeout", "3s"]);
        let mut disks = Vec::new();
        if host_faults == HostFaults::Enabled {
            disks.push(Disk::mount(&hub.home.ara_dir));
        }
        hub.start_server();
        let proxy = Proxy::start(&hub.url);
        let homes = DEVICES.map(|name| {
            let mut home = Home::new();
            if host_faults == HostFaults::Enabled {
                disks.push(Disk::mount(&home.ara_dir));
                set_clock(&home, "+0");
                let library = run_command(Command::new("faketime").args([
                    "-m",
                    "now",
                    "printenv",
                    "LD_PRELOAD",
                ]))
                .expect_success();
                let clock = home.root_dir.join("clock").display().to_string();
                let settings = [
                    ("LD_PRELOAD", library.trim()),
                    ("FAKETIME_TIMESTAMP_FILE", &clock),
                    ("FAKETIME_CACHE_DURATION", "1"),
                    ("DONT_FAKE_MONOTONIC", "1"),
                    ("NO_FAKE_STAT", "1"),
                ];
                for (name, value) in settings {
                    home.set_env(name, value);
                }
            }
            let invitation = hub.api.call_ok("device.invite", json!({}));
            home.run_ok(&[
                "enroll",
                &proxy.url,
                "--token",
                expect_str(&invitation["token"]),
                "--name",
                name,
            ]);
            home.run_ok(&["project", "add"]);
            home
        });
        Self {
            agents: homes
                .each_ref()
                .map(|home| Some(home.spawn(&["agent", "run"]))),
            disks,
            homes,
            hub,
            proxy,
        }
    }

    pub fn inject_fault(&mut self, fault: Fault, rng: &mut StdRng) {
        let device_index = rng.random_range(0..DEVICES.len());
        let request_count: u8 = rng.random_range(1..4);
        let apply_to_next_requests = |action: ProxyAction| {
            let mut remaining_count = request_count;
            self.proxy.set_rule(move |_| {
                if remaining_count == 0 {
                    return ProxyAction::Forward;
                }
                remaining_count -= 1;
                action
            });
        };
        match fault {
            Fault::KillHub => {
                self.hub.kill_and_restart();
            }
            Fault::KillAgent => {
                self.agents[device_index].take().unwrap().kill();
                self.agents[device_index] = Some(self.homes[device_index].spawn(&["agent", "run"]));
            }
            Fault::KillWorker => {
                if let Some(pid) = self.find_worker_pid(device_index) {
                    send_signal(pid, Signal::KILL);
                }
            }
            Fault::FreezeHub => pause_process(get_pid(&self.hub.process)),
            Fault::FreezeAgent => pause_process(get_pid(&self.agents[device_index])),
            Fault::FreezeWorker => {
                if let Some(pid) = self.find_worker_pid(device_index) {
                    pause_process(pid);
                }
            }
            Fault::DropRequests => apply_to_next_requests(ProxyAction::DropRequest),
            Fault::DropResponses => apply_to_next_requests(ProxyAction::DropResponse),
            Fault::DuplicateRequests => apply_to_next_requests(ProxyAction::Duplicate),
            Fault::Partition => {
                let partition_end = Instant::now() + 3 * FAULT_DURATION;
                self.proxy.set_rule(move |_| {
                    if Instant::now() < partition_end {
                        ProxyAction::DropRequest
                    } else {
                        ProxyAction::Forward
                    }
                });
            }
            Fault::SkewClock => set_clock(
                &self.homes[device_index],
                ["-2h", "-90", "+0", "+90", "+2h"][rng.random_range(0..5)],
            ),
            Fault::FillHubDisk => self.disks[0].fill(),
            Fault::FillDeviceDisk => self.disks[1 + device_index].fill(),
        }
        self.proxy.clear_requests();
    }

    fn find_worker_pid(&self, device_index: usize) -> Option<u32> {
        self.homes[device_index].run_json(&["status"])["pids"]["workers"][0]
            .as_u64()
            .map(|pid| pid as u32)
    }

    /// Describes memory, descriptor and process counts, for a long soak on Linux with
    /// `--nocapture`.
    pub fn describe_resource_usage(&self) -> String {
        let monitored = [
            ("Hub", Some(get_pid(&self.hub.process))),
            ("agent", Some(get_pid(&self.agents[0]))),
            ("worker", self.find_worker_pid(0)),
        ];
        let describe = |(name, pid): (&str, Option<u32>)| {
            let directory = PathBuf::from(format!("/proc/{}", pid?));
            let status = std::fs::read_to_string(directory.join("status")).ok()?;
            let memory = status
                .lines()
                .find_map(|line| line.strip_prefix("RssAnon:"))?
                .trim()
                .to_owned();
            Some(format!(
                "{name} {memory}, {} descriptors; ",
                directory.join("fd").read_dir().ok()?.count()
            ))
        };
        // Processes are identified by their environment, which also finds orphans.
        let home_variable = format!("ARA_HOME={}", self.homes[0].ara_dir.display());
        let environments = std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .map(|process| std::fs::read(process.path().join("environ")));
        let processes = environments.flatten().filter(|environment| {
            environment
                .split(|byte| *byte == 0)
                .any(|variable| variable == home_variable.as_bytes())
        });
        format!(
            "{}{} processes on a device",
            monitored
                .into_iter()
                .filter_map(describe)
                .collect::<String>(),
            processes.count()
        )
    }
}

fn get_pid(process: &Option<Process>) -> u32 {
    process.as_ref().unwrap().child.id()
}

fn pause_process(pid: u32) {
    send_signal(pid, Signal::STOP);
    std::thread::sleep(FAULT_DURATION);
    send_signal(pid, Signal::CONT);
}

fn set_clock(home: &Home, offset: &str) {
    std::fs::write(home.root_dir.join("next-clock"), offset).unwrap();
    std::fs::rename(
        home.root_dir.join("next-clock"),
        home.root_dir.join("clock"),
    )
    .unwrap();
}
