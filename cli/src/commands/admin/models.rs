//! `ara model` and `ara secret`: values that the Hub stores encrypted. Neither takes a key or a secret as an argument, where
//! other users of the machine could see it.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use ara_proto::method::fleet::{ListSecrets, RemoveSecret, SetSecret};
use ara_proto::method::run::{AddModel, Api, Effort, ListModels, Prices, RemoveModel};
use ara_proto::schema::Object;
use ara_proto::{Code, Error, Result};
use clap::Subcommand;

use crate::context::Context;
use crate::environment::read_secret_variable;
use crate::output::{escape_line, format_table};
use crate::params::read_text;

const MODEL_COLUMNS: [&str; 6] = ["id", "api", "model", "baseUrl", "hasKey", "default"];

#[derive(Subcommand)]
pub enum Model {
    /// Add or change a model. At the same URL it keeps its key and headers and, for the same id, its other settings
    Add {
        /// What `ara run --model` calls it
        name: String,
        /// `anthropic`, `responses` or `chat`
        #[arg(long)]
        api: Api,
        /// The base URL that the provider documents, or the endpoint's whole URL
        #[arg(long, value_name = "URL")]
        base_url: String,
        /// The provider's id for it
        #[arg(long, value_name = "ID")]
        model: String,
        /// The variable that holds its key here. The key is sent to the Hub, which encrypts it
        #[arg(long, value_name = "VAR")]
        key_env: Option<String>,
        /// Its context window, in tokens. Default: what the provider reports, or else 128000
        #[arg(long, value_name = "TOKENS")]
        context: Option<u64>,
        /// The most tokens in one response. Default: what the provider reports, or else 16000; at most a quarter of the context
        #[arg(long, value_name = "TOKENS")]
        max_output: Option<u64>,
        /// Prices per million tokens, so that runs can be budgeted in money
        #[arg(long, value_name = "IN,OUT[,CACHE_READ[,CACHE_WRITE]]", value_parser = parse_prices)]
        prices: Option<Prices>,
        /// How much it reasons: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`
        #[arg(long, value_name = "LEVEL")]
        effort: Option<Effort>,
        /// Fields to merge into each request; null removes one. Every user can list them
        #[arg(long, value_name = "JSON", value_parser = parse_extra)]
        extra: Option<Box<Object>>,
        /// A header for each request. Repeatable. Its value is stored like the key; `''` removes all
        #[arg(long = "header", value_name = "NAME: VALUE")]
        headers: Option<Vec<String>>,
        /// Use it when a run names none. A sole model is the default anyway
        #[arg(long)]
        default: bool,
    },
    /// List the models
    List,
    /// Remove a model and its key
    Remove { name: String },
}

fn parse_prices(text: &str) -> Result<Prices, &'static str> {
    let parse_price = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .filter(|price: &f64| price.is_finite())
    };
    let prices: Option<Vec<f64>> = text.split(',').map(parse_price).collect();
    match prices.as_deref() {
        Some(&[input, output, ref cache_prices @ ..]) if cache_prices.len() <= 2 => Ok(Prices {
            input,
            output,
            cache_read: cache_prices.first().copied(),
            cache_write: cache_prices.get(1).copied(),
        }),
        _ => Err("must be two to four numbers, such as 3,15"),
    }
}

fn parse_extra(text: &str) -> Result<Box<Object>, String> {
    serde_json::from_str(text).map_err(|error| format!("must be a JSON object: {error}"))
}

/// Parses the values of `--header`. The error does not quote one, since it may hold a secret.
fn parse_headers(lines: Vec<String>) -> Result<BTreeMap<String, String>> {
    let parse_header = |line: &String| match line.split_once(':') {
        Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
        None => Err(Error::new(
            Code::BadArguments,
            "`--header` must have the form `NAME: VALUE`",
        )),
    };
    lines
        .iter()
        .filter(|line| !line.is_empty())
        .map(parse_header)
        .collect()
}

impl Model {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add {
                name,
                api,
                base_url,
                model,
                key_env,
                context: context_window,
                max_output,
                prices,
                effort,
                extra,
                headers,
                default,
            } => {
                let key = key_env.as_deref().map(read_secret_variable).transpose()?;
                let params = AddModel {
                    name,
                    api,
                    base_url,
                    model,
                    key,
                    context: context_window,
                    max_output,
                    prices,
                    effort,
                    extra: extra.map(|extra| *extra),
                    headers: headers.map(parse_headers).transpose()?,
                    default,
                };
                context.call_and_print(&params, |added| {
                        let model = &added.model;
                        if let Some(warning) = &added.warning {
                            context.output.print_warning(warning);
                        }
                        let key = if model.has_key { "a key" } else { "no key" };
                        let prices = if model.prices.is_some() { "prices" } else { "no prices" };
                        format!(
                            "Added `{}`, with {key}, {prices} and a context of {} tokens. Try it: ara run \"Describe this project\"",
                            escape_line(&model.id),
                            model.context
                        )
                    })
                    .await
            }
            Self::List => {
                context
                    .call_and_print_table(
                        &ListModels {},
                        &MODEL_COLUMNS,
                        "No models. Add one with `ara model add`.",
                    )
                    .await
            }
            Self::Remove { name } => {
                context
                    .call_and_print(&RemoveModel { name }, |_| "Removed.".to_owned())
                    .await
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Secret {
    /// Set a secret of the project from standard input
    Set {
        /// The variable that commands find it in
        name: String,
        /// Take the value from this variable instead
        #[arg(long, value_name = "VAR")]
        from_env: Option<String>,
    },
    /// List the secrets' names
    List,
    /// Remove a secret of the project
    Remove { name: String },
}

impl Secret {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Set { name, from_env } => {
                let value = match from_env {
                    Some(variable) => read_secret_variable(&variable)?,
                    None if std::io::stdin().is_terminal() => {
                        rpassword::prompt_password("Value: ")?
                    }
                    None => read_text("-")?.trim_end_matches(['\r', '\n']).to_owned(),
                };
                let format_response = |secret: &ara_proto::method::fleet::Secret| {
                    format!(
                        "Set {}. Sessions have it from their next call.",
                        escape_line(&secret.id)
                    )
                };
                context
                    .call_and_print(
                        &SetSecret {
                            project: context.resolve_project()?,
                            name,
                            value,
                        },
                        format_response,
                    )
                    .await
            }
            Self::List => {
                let mut secrets = context.call(&ListSecrets {}).await?;
                secrets.retain(|secret| {
                    context
                        .options
                        .project
                        .as_ref()
                        .is_none_or(|name| *name == secret.project)
                });
                context.output.print_result(&secrets, |secrets| {
                    format_table(secrets, &["project", "name", "changedAt"], "No secrets.")
                });
                Ok(())
            }
            Self::Remove { name } => {
                context
                    .call_and_print(
                        &RemoveSecret {
                            project: context.resolve_project()?,
                            name,
                        },
                        |_| "Removed.".to_owned(),
                    )
                    .await
            }
        }
    }
}
