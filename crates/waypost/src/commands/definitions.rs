//! `register FILE`.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;
use waypost_consul::{Definitions, Host, Upload};
use waypost_core::Name;

use super::Common;
use crate::exit::Failure;
use crate::output;

/// Every file is checked before anything is sent.
pub async fn register(files: &[PathBuf], common: &Common) -> anyhow::Result<()> {
    let none = Definitions::new(Host::default(), Name::DEFAULT);
    let definitions = files.iter().try_fold(none, |all, file| all.read(file))?;
    definitions.notes().iter().for_each(|note| eprintln!("note: {}", output::printable(note)));
    let uploads = definitions.uploads();
    if uploads.is_empty() {
        return Err(Failure::BadInput("no service or check is defined there".to_owned()).into());
    }
    let server = common.server()?;
    for Upload { kind, id, position, route, body } in uploads {
        server.put_definition(route, &body).await.context(position)?;
        if common.json {
            output::json(&json!({ "id": id, "kind": kind, "result": "registered" }))?;
        } else {
            output::line(&format!("registered {kind} {id}"))?;
        }
    }
    Ok(())
}
