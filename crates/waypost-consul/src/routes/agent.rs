//! The agent's writes. Each touches only the caller's own node.

use waypost_core::{Health, Name};
use waypost_registry::model::{Drain, Origin, Owner};
use waypost_registry::{Catalog, Command, Error};

use super::call::Call;
use super::local::own_record;
use super::reply::{Reply, Result};
use crate::definition::{Place, check, service};

type Commands = Result<Vec<Command>>;

pub(super) fn register(call: &Call<'_>, _: &Catalog) -> Commands {
    let place = Place { host: &call.host(), namespace: call.namespace() };
    let mut register = call.body(|fields| service::read(fields, place, Origin::Agent))?;
    register.keep_other_checks = call.flag("replace-existing-checks")? != Some(true);
    Ok(vec![place.host.ensure_node(), register.into()])
}

pub(super) fn deregister(call: &Call<'_>, catalog: &Catalog) -> Commands {
    Ok(vec![Command::Deregister(Owner::Instance(own_record(call, catalog)?.key.clone()))])
}

pub(super) fn register_check(call: &Call<'_>, _: &Catalog) -> Commands {
    let place = Place { host: &call.host(), namespace: call.namespace() };
    let (owner, check) = call.body(|fields| check::standalone(fields, place))?;
    Ok(vec![place.host.ensure_node(), Command::PutCheck(owner, Box::new(check))])
}

pub(super) fn deregister_check(call: &Call<'_>, catalog: &Catalog) -> Commands {
    let (host, id) = (call.host(), call.name()?);
    Ok(vec![match id.strip_prefix("_service_maintenance:").map(str::parse) {
        Some(Ok(id)) => Command::Drain(Owner::Instance(host.key(call.namespace(), id)), None),
        _ if id.as_str() == "_node_maintenance" => Command::Drain(Owner::Node(host.node), None),
        _ => Command::RemoveCheck(own_check(call, catalog)?.0, id),
    }])
}

pub(super) fn beat(call: &Call<'_>, catalog: &Catalog, health: Health) -> Commands {
    report(call, catalog, health, call.parameter("note").unwrap_or_default().into_owned())
}

pub(super) fn update_check(call: &Call<'_>, catalog: &Catalog) -> Commands {
    let (health, output) = call.body(|mut fields| {
        let health = check::status(&mut fields)?;
        let health = health.ok_or_else(|| fields.mistake("status", "is missing"))?;
        Ok((health, fields.or_default("output")?))
    })?;
    report(call, catalog, health, output)
}

pub(super) fn service_maintenance(call: &Call<'_>, catalog: &Catalog) -> Commands {
    let drain = drain(call)?;
    Ok(vec![Command::Drain(Owner::Instance(own_record(call, catalog)?.key.clone()), drain)])
}

pub(super) fn node_maintenance(call: &Call<'_>, _: &Catalog) -> Commands {
    let (host, drain) = (call.host(), drain(call)?);
    let node = drain.as_ref().map(|_| host.ensure_node());
    Ok(node.into_iter().chain([Command::Drain(Owner::Node(host.node), drain)]).collect())
}

fn drain(call: &Call<'_>) -> Result<Option<Drain>> {
    let missing = || Reply::bad_request("give enable=true or enable=false");
    let reason = call.parameter("reason").unwrap_or_default().into_owned();
    Ok(call.flag("enable")?.ok_or_else(missing)?.then_some(Drain { by_itself: false, reason }))
}

fn report(call: &Call<'_>, catalog: &Catalog, health: Health, output: String) -> Commands {
    let (owner, check) = own_check(call, catalog)?;
    Ok(vec![Command::Report { owner, check, health, output, probe: None }])
}

fn own_check(call: &Call<'_>, catalog: &Catalog) -> Result<(Owner, Name)> {
    let id = call.name()?;
    match catalog.check_owner(&call.host().node, call.namespace(), &id) {
        Some(owner) => Ok((owner, id)),
        None => Err(Error::UnknownCheck(id).into()),
    }
}
