//! The commands `secret set`, `list` and `remove`. No command reads a value back.

use std::io::{IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use http::Method;
use wakeline_controller::SecretStore;
use wakeline_model::Name;

use super::client::Client;
use crate::admin::wire;
use crate::cli::SecretCommand;
use crate::output::say;

pub(super) async fn run(
    client: &Client,
    command: SecretCommand,
    namespace: &Name,
) -> anyhow::Result<()> {
    match command {
        SecretCommand::Set { name, from_file } => {
            client
                .call(
                    Method::PUT,
                    &format!("/v1/secrets/{namespace}/{name}"),
                    read_value(from_file.as_deref())?,
                )
                .await?;
            say!("secret {name} is set; instances that start from now on get it")?;
        }
        SecretCommand::List => {
            let all: wire::Secrets = client.get("/v1/secrets").await?;
            let in_namespace =
                Vec::from_iter(all.secrets.iter().filter(|secret| secret.namespace == *namespace));
            if in_namespace.is_empty() {
                crate::output::eprint(format_args!(
                    "there are no secrets in namespace {namespace}"
                ));
            }
            for secret in in_namespace {
                say!("{}", secret.name)?;
            }
        }
        SecretCommand::Remove { name } => {
            client
                .call(Method::DELETE, &format!("/v1/secrets/{namespace}/{name}"), Vec::new())
                .await?;
            say!("secret {name} is removed")?;
        }
    }
    Ok(())
}

fn read_value(file: Option<&Path>) -> anyhow::Result<Vec<u8>> {
    let mut value = Vec::new();
    let limit = SecretStore::MAX_BYTES as u64 + 1;
    if let Some(path) = file {
        let read =
            std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut value));
        read.with_context(|| format!("cannot read {}", path.display()))?;
    } else {
        ensure!(
            !std::io::stdin().is_terminal(),
            "typing would show the value; pipe it in, or give --from-file"
        );
        std::io::stdin().take(limit).read_to_end(&mut value)?;
    }
    ensure!(value.len() <= SecretStore::MAX_BYTES, "a secret holds at most 1 MiB");
    if file.is_none() && value.pop_if(|last| *last == b'\n').is_some() {
        value.pop_if(|last| *last == b'\r');
    }
    ensure!(
        !value.is_empty(),
        "the value is empty; give it on standard input, or with --from-file"
    );
    Ok(value)
}
