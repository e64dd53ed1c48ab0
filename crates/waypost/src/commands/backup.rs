//! `export` and `import`.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use serde_json::json;
use waypost_client::backends::waypost::Waypost;
use waypost_registry::model::limits::BODY_BYTES;
use waypost_registry::model::{Backup, Node, Record};
use waypost_registry::{Command, Error};

use super::Common;
use crate::exit::Failure;
use crate::output;

/// Small enough that a cluster takes each part in a few transactions.
const PART_BYTES: usize = BODY_BYTES / 8;

fn server(common: &Common) -> anyhow::Result<Waypost> {
    let refusal =
        Failure::BadInput("a backup is of every namespace, so none can be named".to_owned());
    common.namespace.as_ref().map_or_else(|| Ok(common.server()?), |_| Err(refusal.into()))
}

#[derive(Args)]
pub struct Export {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let (json, is_stale) = server(&self.common)?.export().await?;
        let backup = Backup::parse(&json)?;
        if backup.partial {
            eprintln!("note: this has only what the token may administer");
        }
        if is_stale {
            eprintln!("note: the server cannot reach etcd, so this is the last state that it knew");
        }
        let Some(file) = self.file.filter(|file| file != "-") else {
            return Ok(io::stdout().write_all(&json)?);
        };
        replace(&file, &json).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(report("exported", &backup, &self.common)?)
    }
}

/// An earlier backup stays whole until this one is. Only the owner may read it, since checks' headers
/// may hold secrets.
fn replace(file: &Path, json: &[u8]) -> io::Result<()> {
    if file.metadata().is_ok_and(|it| !it.is_file()) {
        return std::fs::write(file, json);
    }
    let mut unfinished =
        tempfile::NamedTempFile::new_in(std::path::absolute(file)?.with_file_name(""))?;
    unfinished.write_all(json)?;
    unfinished.as_file().sync_all()?;
    Ok(unfinished.persist(file).map(drop)?)
}

fn report(done: &str, backup: &Backup, common: &Common) -> io::Result<()> {
    let (instances, nodes) = (backup.instances.len(), backup.nodes.len());
    match common.json {
        true => output::json(&json!({ "result": done, "instances": instances, "nodes": nodes })),
        false => output::line(&format!("{done} {instances} instances on {nodes} nodes")),
    }
}

#[derive(Args)]
pub struct Import {
    /// What `waypost export` wrote, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    common: Common,
}

impl Import {
    /// All of the file is checked before anything is sent.
    pub async fn run(self) -> anyhow::Result<()> {
        let mut json = Vec::new();
        let read = match self.file == Path::new("-") {
            true => io::stdin().read_to_end(&mut json),
            false => std::fs::File::open(&self.file).and_then(|mut it| it.read_to_end(&mut json)),
        };
        let bad = |problem: &dyn std::fmt::Display| {
            Failure::BadInput(format!("{}: {problem}", self.file.display()))
        };
        let backup = read
            .map_err(|it| bad(&it))
            .and_then(|_| Backup::parse(&json).map_err(|it| bad(&it)))?;
        let server = server(&self.common)?;
        for part in parts(&backup).map_err(|it| bad(&it))? {
            server.import(&part).await.context("the import is incomplete, and can be run again")?;
        }
        Ok(report("imported", &backup, &self.common)?)
    }
}

/// Each part has its instances' nodes, since a node that holds nothing may not last.
fn parts(backup: &Backup) -> Result<Vec<Backup>, Error> {
    let mut tenants: BTreeMap<_, Vec<&Record>> =
        backup.nodes.iter().map(|it| (&it.name, Vec::new())).collect();
    for record in &backup.instances {
        let homeless =
            || Error::invalid("node", format!("{:?} is not in the backup", record.key.node));
        let is_valid = Command::Restore(record.clone().into()).validate();
        let placed = is_valid.and_then(|()| tenants.get_mut(&record.key.node).ok_or_else(homeless));
        placed
            .map_err(|error| error.within(&format!("instance {:?}", record.key.id)))?
            .push(record);
    }
    let mut packer = Packer::default();
    for node in &backup.nodes {
        Command::RestoreNode(node.clone().into())
            .validate()
            .map_err(|it| it.within(&format!("node {:?}", node.name)))?;
        packer.add(node, None)?;
        tenants[&node.name].iter().try_for_each(|record| packer.add(node, Some(record)))?;
    }
    packer.parts.iter_mut().for_each(|part| part.partial = backup.partial);
    Ok(packer.parts)
}

#[derive(Default)]
struct Packer {
    parts: Vec<Backup>,
    /// Of the last part.
    bytes: usize,
}

impl Packer {
    fn add(&mut self, node: &Node, record: Option<&Record>) -> Result<(), Error> {
        let bytes = serde_json::to_vec(&(node, record)).map_or(usize::MAX, |json| json.len());
        if bytes > BODY_BYTES - 100 {
            let name = record.map_or(&node.name, |record| &record.key.id);
            return Err(Error::invalid(
                format!("{name:?}"),
                format!("is over the limit of {BODY_BYTES} bytes"),
            ));
        }
        if self.parts.is_empty() || self.bytes + bytes > PART_BYTES {
            self.parts.push(Backup::new(Vec::new(), Vec::new()));
            self.bytes = 0;
        }
        self.bytes += bytes;
        if let Some(part) = self.parts.last_mut() {
            if part.nodes.last().is_none_or(|last| last.name != node.name) {
                part.nodes.push(node.clone());
            }
            part.instances.extend(record.cloned());
        }
        Ok(())
    }
}
