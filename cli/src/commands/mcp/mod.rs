//! `ara mcp`: MCP on standard input and output, relayed to the Hub.

mod input;
mod install;
mod relay;

use ara_control_plane::mcp::McpServer;
use ara_proto::{Code, Result, ResultExt};
use clap::{Args, Subcommand};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use self::relay::HubRelay;
use crate::context::Context;

#[derive(Args)]
pub struct Mcp {
    #[command(subcommand)]
    command: Option<McpCommand>,
    /// Restrict the client to `--project`, or to the project that contains this directory. Default: it may name any of yours
    #[arg(long)]
    one_project: bool,
}

#[derive(Subcommand)]
enum McpCommand {
    /// Print, or write, the setting that connects an MCP client
    Install(install::Install),
}

impl Mcp {
    pub async fn run(self, context: &Context) -> Result<()> {
        if let Some(McpCommand::Install(args)) = self.command {
            return args.run(context);
        }
        let server = McpServer::for_single_client(HubRelay::new(context, self.one_project)?);
        let service = match server.serve(input::open_transport()).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
            result => result.with_code(Code::BadArguments, "the MCP handshake failed")?,
        };
        service
            .waiting()
            .await
            .with_code(Code::Internal, "the MCP server stopped")?;
        Ok(())
    }
}
