//! A load test of one replica, on loopback and on Linux only. For its options, run
//! `cargo bench --workspace --bench load -- --help`.
//!
//! The devices are simulated, but use the real signed protocol. Calls start on a fixed schedule, and
//! latency is measured from the scheduled time, which avoids coordinated omission.

mod device;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ara_client::{Client, ConnectionConfig, Transport};
use ara_proto::device::WorkerReport;
use ara_proto::hands::WorkerIdentity;
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::device::Fleet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DEVICES_PER_USER: usize = 100;
const ENROLLMENT_CONCURRENCY: usize = 16;
const WARM_UP_DURATION: Duration = Duration::from_secs(3);
/// The unit of the CPU times in `/proc/PID/stat`.
const CLOCK_TICKS_PER_SECOND: f64 = 100.0;

#[derive(Parser)]
struct Options {
    #[arg(long, env = "ARA_BINARY", default_value = env!("CARGO_BIN_EXE_ara"))]
    binary: PathBuf,
    /// URL of an empty PostgreSQL database. Default: SQLite
    #[arg(long)]
    database: Option<String>,
    /// Number of connected devices
    #[arg(long, default_value_t = 10_000)]
    devices: usize,
    /// Number of devices that receive calls. Like real agents, each keeps three polls pending
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    busy: u32,
    /// Mutating calls per second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Duration of the measurement. Above 25, it includes a new poll from every idle device
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Passed by `cargo bench`, and ignored
    #[arg(long, hide = true)]
    bench: bool,
}

struct Hub {
    process: Child,
    transport: Transport,
    admin: Client,
    _home: tempfile::TempDir,
}

impl Hub {
    fn start(options: &Options) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut command = Command::new(&options.binary);
        command
            .args(["server", "--json", "--listen", "127.0.0.1:0"])
            .env_clear()
            .env("ARA_HOME", home.path())
            .env("ARA_LOG", "warn")
            .stdout(Stdio::piped());
        if let Some(url) = &options.database {
            command.env("ARA_DATABASE_URL", url);
        }
        let mut process = command.spawn()?;
        let stdout = process.stdout.as_mut().ok_or("stdout is not piped")?;
        let mut startup_message = String::new();
        BufReader::new(stdout).read_line(&mut startup_message)?;
        let url = serde_json::from_str::<Value>(&startup_message)?["url"]
            .as_str()
            .ok_or(startup_message)?
            .parse()?;
        let transport = Transport::new(ConnectionConfig::direct(url))?;
        let login = std::fs::read_to_string(home.path().join("login.toml")).unwrap_or_default();
        let login: toml_edit::DocumentMut = login.parse()?;
        let token = login.get("token").and_then(|token| token.as_str());
        let admin = Client::new(transport.clone(), token.unwrap_or_default())?;
        Ok(Self {
            process,
            transport,
            admin,
            _home: home,
        })
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            let _ = self.process.wait();
        }
    }
}

/// A session, and a client with its owner's token.
#[derive(Clone)]
struct Session {
    client: Client,
    id: Value,
}

async fn call_method(client: &Client, method: &str, params: Value) -> Result<Value> {
    let response = client.call_raw(method, &params).await?;
    Ok(serde_json::from_slice(&response)?)
}

/// Returns the sum of the user and system CPU time of process `pid`.
fn read_cpu_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields_after_name) = stat.rsplit_once(')').ok_or("invalid /proc/PID/stat")?;
    let mut ticks = 0.0;
    for field in fields_after_name.split_whitespace().skip(11).take(2) {
        ticks += field.parse::<f64>()?;
    }
    Ok(ticks / CLOCK_TICKS_PER_SECOND)
}

fn read_peak_memory_mib(pid: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .ok_or("/proc/PID/status has no VmHWM")?;
    Ok(value.trim_suffix("kB").trim().parse::<u64>()? / 1024)
}

/// Enrolls and connects all devices, and returns one session for each busy device.
async fn connect_devices(hub: &Hub, fleet: &Arc<Fleet>, options: &Options) -> Result<Vec<Session>> {
    let mut users = Vec::new();
    for index in 0..options.devices.div_ceil(DEVICES_PER_USER) {
        let name = format!("user-{index}");
        call_method(&hub.admin, "user.add", json!({"name": name})).await?;
        let response = call_method(&hub.admin, "token.create", json!({"user": name})).await?;
        let token = response["token"].as_str().unwrap_or_default();
        let client = Client::new(hub.transport.clone(), token)?;
        let params = json!({"uses": DEVICES_PER_USER});
        let response = call_method(&client, "device.invite", params).await?;
        let invitation = response["token"].as_str().unwrap_or_default().to_owned();
        users.push((client, invitation));
    }
    let connect_device = async |index: usize| -> Result<_> {
        let (client, invitation) = &users[index % users.len()];
        let name = format!("mac-{index}");
        fleet.add_device(invitation, &name).await?;
        if index >= options.busy as usize {
            return Ok(None);
        }
        let params = json!({"client": "load", "project": name, "brief": true});
        Ok(Some(Session {
            client: client.clone(),
            id: call_method(client, "session.begin", params).await?["session"].take(),
        }))
    };
    let sessions: Vec<_> = stream::iter(0..options.devices)
        .map(connect_device)
        .buffer_unordered(ENROLLMENT_CONCURRENCY)
        .try_collect()
        .await?;
    Ok(sessions.into_iter().flatten().collect())
}

/// Applies `rate` turns per second for `duration`, and returns their latencies in ascending order.
async fn apply_turns(sessions: &[Session], rate: u32, duration: Duration) -> Result<Vec<Duration>> {
    let started_at = Instant::now();
    let offsets = (0..)
        .map(|index| Duration::from_secs(index) / rate)
        .take_while(|offset| *offset < duration);
    let mut calls = Vec::new();
    for (offset, session) in offsets.zip(sessions.iter().cycle().cloned()) {
        let scheduled_at = started_at + offset;
        tokio::time::sleep_until(scheduled_at).await;
        let args = json!({"path": "a.txt", "content": "a".repeat(200)});
        let command = json!({"cmd": "file.write", "args": args});
        let turn = json!({"session": session.id, "why": "Load", "commands": [command]});
        calls.push(tokio::spawn(async move {
            let result = session.client.call_raw("apply", &turn).await;
            result.map(|_| scheduled_at.elapsed())
        }));
    }
    let mut latencies = Vec::new();
    for call in calls {
        latencies.push(call.await??);
    }
    latencies.sort();
    Ok(latencies)
}

/// Runs the measured phase, prints its latency and resource usage, and returns its call count.
async fn measure_load(hub: &Hub, sessions: &[Session], options: &Options) -> Result<usize> {
    let mut processes = Vec::new();
    for (name, pid) in [
        ("the Hub", hub.process.id()),
        ("this program", std::process::id()),
    ] {
        processes.push((name, pid, read_cpu_seconds(pid)?));
    }
    let started_at = Instant::now();
    let duration = Duration::from_secs(options.seconds.into());
    let latencies = apply_turns(sessions, options.rate, duration).await?;
    let elapsed_seconds = started_at.elapsed().as_secs_f64();
    let [median, p99, max] =
        [50, 99, 100].map(|percentile| latencies[(latencies.len() - 1) * percentile / 100]);
    println!(
        "{:.0} calls per second: median {median:.1?}, p99 {p99:.1?}, max {max:.1?}",
        latencies.len() as f64 / elapsed_seconds
    );
    for (name, pid, initial_cpu_seconds) in processes {
        println!(
            "{name}: {:.2} cores, peak {} MiB",
            (read_cpu_seconds(pid)? - initial_cpu_seconds) / elapsed_seconds,
            read_peak_memory_mib(pid)?
        );
    }
    Ok(latencies.len())
}

async fn count_online_devices(hub: &Hub) -> Result<usize> {
    let response = call_method(&hub.admin, "device.list", json!({})).await?;
    let devices = response
        .as_array()
        .ok_or("`device.list` must return an array")?;
    Ok(devices
        .iter()
        .filter(|device| device["state"] == "online")
        .count())
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    rlimit::increase_nofile_limit(u64::MAX)?;
    let hub = Hub::start(&options)?;
    let started_at = Instant::now();
    let worker = WorkerReport {
        identity: WorkerIdentity::current(),
        checksum: ara_device_agent::compute_file_checksum(&options.binary)?,
    };
    let fleet = Fleet::new(hub.transport.clone(), worker);
    let sessions = connect_devices(&hub, &fleet, &options).await?;
    println!(
        "{} devices enrolled and connected in {:.1?}",
        options.devices,
        started_at.elapsed()
    );

    let warm_up_latencies = apply_turns(&sessions, options.rate, WARM_UP_DURATION).await?;
    let completed_count = warm_up_latencies.len() + measure_load(&hub, &sessions, &options).await?;

    let online_count = count_online_devices(&hub).await?;
    let delivered_count = fleet.delivered_count.load(Ordering::Relaxed);
    println!(
        "{online_count} devices still online; {completed_count} calls completed, {delivered_count} delivered"
    );
    if let Some(error) = fleet.first_error.get() {
        return Err(format!("a device lost its connection: {}", error.message).into());
    }
    if online_count == options.devices && delivered_count == completed_count {
        Ok(ExitCode::SUCCESS)
    } else {
        Ok(ExitCode::FAILURE)
    }
}
