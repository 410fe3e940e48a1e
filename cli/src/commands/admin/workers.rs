//! `ara worker`.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ara_device_agent::{WorkerBinary, compute_file_checksum};
use ara_proto::decode::{decode_params, parse_json};
use ara_proto::device::Manifest;
use ara_proto::method::fleet::{self, RetireWorker, TrustWorker};
use ara_proto::{Code, Error, Result, ResultExt};
use clap::Subcommand;

use crate::context::Context;
use crate::output::{format_json, format_table};
use crate::params::read_input;

const WORKER_COLUMNS: [&str; 5] = ["checksum", "version", "platform", "state", "devices"];
const MANIFEST_FORMAT: u32 = 1;

#[derive(Subcommand)]
pub enum Worker {
    /// List the builds that are trusted, retired or waiting
    List,
    /// Let devices with a build accept work
    Trust {
        /// A binary, a release's manifest, or a checksum from `ara worker list`
        build: String,
    },
    /// Stop sending work to devices with a build
    Retire {
        /// A binary, a release's manifest, or a checksum from `ara worker list`
        build: String,
    },
    /// Print a release's manifest
    Manifest {
        /// Binaries that run on this machine, and manifests made on others
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

impl Worker {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut builds = Vec::new();
        match self {
            Self::List => {
                return context
                    .call_and_print_table(&fleet::ListWorkers {}, &WORKER_COLUMNS, "No workers.")
                    .await;
            }
            Self::Manifest { files } => return print_manifest(context, &files).await,
            Self::Trust { build } => {
                for params in resolve_builds(build)? {
                    builds.push(context.call(&params).await?);
                }
            }
            Self::Retire { build } => {
                for TrustWorker { checksum, .. } in resolve_builds(build)? {
                    builds.push(context.call(&RetireWorker { checksum }).await?);
                }
            }
        }
        context.output.print_result(&builds, |rows| {
            format_table(rows, &WORKER_COLUMNS, "The manifest lists no workers.")
        });
        Ok(())
    }
}

/// Returns the builds that `argument` names: a checksum, a manifest or a binary. A binary is
/// hashed, never run.
fn resolve_builds(argument: String) -> Result<Vec<TrustWorker>> {
    let path = Path::new(&argument);
    let is_hex = argument
        .trim_prefix("sha256:")
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit());
    if is_hex && !path.exists() {
        return Ok(vec![TrustWorker {
            checksum: argument,
            identity: None,
        }]);
    }
    if let Some(manifest) = read_manifest(path)? {
        let builds = manifest.workers.into_iter().map(|worker| TrustWorker {
            checksum: worker.checksum.to_string(),
            identity: Some(worker.identity),
        });
        return Ok(builds.collect());
    }
    if path.metadata()?.mode() & 0o111 == 0 {
        let message = format!("{argument} is neither a manifest nor an executable");
        return Err(Error::new(Code::BadArguments, message)
            .with_hint("Unpack an archive first, and make a binary executable"));
    }
    Ok(vec![TrustWorker {
        checksum: compute_file_checksum(path)?.to_string(),
        identity: None,
    }])
}

/// Reads the manifest at `path`. Returns `None` if the file does not start with a JSON object.
fn read_manifest(path: &Path) -> Result<Option<Manifest>> {
    let name = path.display().to_string();
    let mut prefix = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(64).read_to_end(&mut prefix))
        .with_code(Code::NoSuchFile, &name)
        .map_err(|error| error.with_hint("Name a binary, a manifest or a checksum"))?;
    let prefix = String::from_utf8_lossy_owned(prefix);
    if !prefix.trim_prefix('\u{feff}').trim_start().starts_with('{') {
        return Ok(None);
    }
    let json = parse_json(&read_input(&name)?, &name)?;
    if let Some(format) = json["format"].as_u64()
        && format > MANIFEST_FORMAT.into()
    {
        let message = format!("{name} has format {format}; this Ara reads up to {MANIFEST_FORMAT}");
        return Err(Error::new(Code::NewerFormat, message));
    }
    let manifest = decode_params(json).map_err(|error| error.at(name))?;
    Ok(Some(manifest))
}

async fn print_manifest(context: &Context, paths: &[PathBuf]) -> Result<()> {
    let mut workers = Vec::new();
    for path in paths {
        match read_manifest(path)? {
            Some(manifest) => workers.extend(manifest.workers),
            None => workers.push(
                WorkerBinary::inspect(&std::path::absolute(path)?)
                    .await?
                    .report,
            ),
        }
        // An executable that cannot identify itself reports no protocol version.
        if workers
            .iter()
            .any(|worker| worker.identity.max_protocol == 0)
        {
            let message = format!("{} does not run here as Ara's worker", path.display());
            return Err(Error::new(Code::BadArguments, message));
        }
    }
    context.output.print_result(
        &Manifest {
            format: MANIFEST_FORMAT,
            workers,
        },
        format_json,
    );
    Ok(())
}
