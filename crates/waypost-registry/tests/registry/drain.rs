//! Taking instances out of answers on purpose.

use waypost_core::{Health, Name};
use waypost_registry::Command;
use waypost_registry::model::{Drain, Owner};

use crate::support::*;

#[tokio::test]
async fn an_operators_drain_keeps_the_record_and_outlives_registering_again() {
    let registry = any_store().await;
    registry.run(instance("a")).await;
    registry.run(drain("a")).await;
    assert_eq!(registry.listed(), NOBODY);
    assert_eq!(registry.health("a"), Some(Health::Passing));

    registry.run(instance("a")).await;
    registry.run(instance("a").lease(seconds(3600))).await;
    assert_eq!(registry.listed(), NOBODY);
    registry.run(undrain("a")).await;
    assert_eq!(registry.listed(), ["a"]);
}

#[tokio::test]
async fn an_instances_own_drain_ends_when_it_registers_again() {
    let registry = any_store().await;
    registry.run(instance("a")).await;
    registry.run(drain_itself("a")).await;
    registry.run(heartbeat("a")).await;
    assert_eq!(registry.listed(), NOBODY);
    registry.run(instance("a")).await;
    assert_eq!(registry.listed(), ["a"]);
}

#[tokio::test]
async fn a_graceful_restart_does_not_undo_an_operators_drain() {
    let registry = any_store().await;
    for command in [instance("a").into(), drain("a"), drain_itself("a"), instance("a").into()] {
        registry.run(command).await;
    }
    assert_eq!(registry.listed(), NOBODY);
}

#[tokio::test]
async fn draining_a_node_drains_only_what_is_on_it() {
    let registry = any_store().await;
    registry.run(instance("a")).await;
    registry.run(instance("b").through_agent("other")).await;
    registry.run(Command::Drain(Owner::Node(Name::DEFAULT), Some(Drain::default()))).await;
    registry.run(instance("newcomer")).await;
    assert_eq!(registry.listed(), ["b"]);
}
