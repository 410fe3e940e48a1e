//! `ara server`.

mod bootstrap_login;
mod database;
mod maintenance;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ara_client::ConnectionConfig;
use ara_control_plane::{Config, ListenConfig, OidcConfig};
use ara_device_agent::{Home, ProcessLock, Role, compute_file_checksum, get_executable_path};
use ara_proto::device::WorkerReport;
use ara_proto::hands::WorkerIdentity;
use ara_proto::{Checksum, Code, Error, Result, parse_url};
use clap::Args;
use serde_json::json;
use url::Url;

use self::maintenance::MaintenanceCommand;
use crate::context::Context;
use crate::environment::{get_user_name, get_variable};
use crate::logging::{self, LogDestination};
use crate::value_parsers::{DEFAULT_LISTEN_ADDRESS, parse_duration, parse_listen_address};

const DEFAULT_REPLICA_PORT: u16 = 7421;

#[derive(Args)]
pub struct Server {
    #[command(subcommand)]
    command: Option<MaintenanceCommand>,
    /// Where to listen. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN_ADDRESS, value_parser = parse_listen_address)]
    listen: SocketAddr,
    /// `postgres://…` or `sqlite:PATH`. Default: SQLite, in this home
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "ARA_DATABASE_URL",
        hide_env_values = true
    )]
    database: Option<String>,
    /// The address that devices and browsers use, if it is not the one that the Hub listens on
    #[arg(long, value_name = "URL", value_parser = |text: &str| parse_url(text).map_err(|error| error.message))]
    public_url: Option<Url>,
    /// A PEM certificate chain, to serve TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The private authority that signed the certificate, for this home's own login
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    ca: Option<PathBuf>,
    /// Serve plain HTTP beyond loopback, as behind a proxy that terminates TLS
    #[arg(long)]
    allow_http: bool,
    /// The age key that encrypts secrets in the database. Default: one made in this home
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// On PostgreSQL: where replicas on other machines reach this one. The port defaults to 7421. Default: loopback
    #[arg(long, value_name = "IP[:PORT]", value_parser = parse_replica_address)]
    replica_address: Option<SocketAddr>,
    /// How long one of several replicas continues to serve after SIGTERM, with /readyz failing
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    drain: Duration,
    /// How long a target has to confirm a machine's shutdown
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    shutdown_timeout: Duration,
    /// How long an unused machine stays warm
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    warm_for: Duration,
    /// How long a session waits for a free cloud sandbox
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    capacity_timeout: Duration,
    /// An OpenID Connect provider for sign-in. Register PUBLIC_URL/oidc/callback there. A secret is read from
    /// ARA_OIDC_CLIENT_SECRET
    #[arg(long, value_name = "URL", requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// The Hub's client id there
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Accept an email address that the provider does not say is verified. Only for one whose users cannot choose theirs
    #[arg(long, requires = "oidc_issuer")]
    oidc_trust_email: bool,
    /// Detach from the terminal, and log to files in this home
    #[arg(long, hide = true)]
    daemon: bool,
}

fn parse_replica_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.parse::<IpAddr>() {
        Ok(ip) => Ok(SocketAddr::new(ip, DEFAULT_REPLICA_PORT)),
        Err(_) => text.parse(),
    };
    match address {
        Ok(address) if !address.ip().is_unspecified() => Ok(address),
        _ => Err(
            "must be the IP address at which other replicas reach this machine, such as 10.0.0.5",
        ),
    }
}

impl Server {
    pub async fn run(self, context: &Context) -> Result<()> {
        let home_directory = context.home.create_directory("")?;
        // Files that root created in another account's home would keep its Hub from starting.
        let uid = rustix::process::geteuid();
        if self.command.is_some()
            && uid.is_root()
            && home_directory.metadata()?.uid() != uid.as_raw()
        {
            let message = format!("{} belongs to another account", home_directory.display());
            return Err(Error::new(Code::Forbidden, message)
                .with_hint("Run this as that account, with `sudo -u`"));
        }
        let database_url = match &self.database {
            Some(url) => url.clone(),
            None => database::get_default_url(&context.home)?,
        };
        let key_file = match &self.key_file {
            Some(path) => path.clone(),
            None => context.home.create_directory("hub")?.join("key"),
        };
        match &self.command {
            None => self.serve(context, &database_url, &key_file).await,
            Some(command) => {
                context
                    .run_until_interrupted(command.run(context, &database_url, &key_file))
                    .await
            }
        }
    }

    async fn serve(self, context: &Context, database_url: &str, key_file: &Path) -> Result<()> {
        let home = &context.home;
        let mut log_destination = LogDestination::Stderr;
        if self.daemon {
            let _ = rustix::process::setsid();
            log_destination = LogDestination::Files;
        }
        let _server_lock = ProcessLock::acquire(home, Role::Server)?;
        logging::init(home, Role::Server, log_destination, context.output)?;
        // Each device holds a connection, and the default limit on descriptors is 1,024.
        rlimit::increase_nofile_limit(u64::MAX)?;
        let config = self.build_config(home, database_url, key_file)?;
        let listen_config = ListenConfig {
            address: self.listen,
            tls: self.tls_cert.zip(self.tls_key),
            allow_http: self.allow_http,
            replica_address: self
                .replica_address
                .unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
            drain: self.drain,
        };
        let server = ara_control_plane::Server::bind(listen_config, config).await?;
        database::record_use(home, database_url)?;
        let hub = ConnectionConfig {
            ca: self.ca.map(std::path::absolute).transpose()?,
            allow_http: self.allow_http,
            ..ConnectionConfig::direct(server.get_local_url().clone())
        };
        let user_name = get_user_name();
        let first_token = server.create_first_admin(&user_name).await?;
        if first_token.is_some() {
            context.output.eprint(format!(
                "The database is new. Its first admin is {user_name}. Back up {}.",
                key_file.display()
            ));
        }
        let next_step = if bootstrap_login::update_after_start(home, &hub, first_token)? {
            "To add a device, run `ara device invite`"
        } else {
            "To administer it, run `ara server login`"
        };
        context
            .output
            .print_result(&json!({ "url": hub.address() }), |_| {
                format!(
                    "The Hub is at {}. {next_step} on this machine.",
                    hub.address()
                )
            });
        server.run(context.shutdown.clone()).await
    }

    fn build_config(&self, home: &Home, database_url: &str, key_file: &Path) -> Result<Config> {
        let system = rustix::system::uname();
        let home_identity = format!(
            "{:?} {:?}",
            system.nodename(),
            home.create_directory("hub")?
        );
        let oidc_args = self.oidc_issuer.clone().zip(self.oidc_client_id.clone());
        Ok(Config {
            database: database_url.to_owned(),
            home: Checksum::compute(home_identity),
            key_file: key_file.to_owned(),
            public_url: self.public_url.clone(),
            shutdown_timeout: self.shutdown_timeout,
            warm_for: self.warm_for,
            capacity_timeout: self.capacity_timeout,
            oidc: oidc_args.map(|(issuer, client_id)| OidcConfig {
                issuer,
                client_id,
                client_secret: get_variable("ARA_OIDC_CLIENT_SECRET"),
                trust_email: self.oidc_trust_email,
            }),
            own_worker: WorkerReport {
                identity: WorkerIdentity::current(),
                checksum: compute_file_checksum(&get_executable_path()?)?,
            },
        })
    }
}
