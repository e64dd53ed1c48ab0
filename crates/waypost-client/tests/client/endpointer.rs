use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::time::sleep;
use tower::balance::p2c::Balance;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::{Service, ServiceExt, service_fn};
use waypost_client::{Balancer, Endpointer, ErrorKind, Instance, Strategy};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn survivors_keep_their_endpoint_and_a_leavers_goes_with_its_last_call() {
    let registry = Puppet::default();
    let factory = |instance: &Instance| Ok::<_, Infallible>(Arc::new(instance.port));
    let endpointer = Endpointer::new(registry.instancer(), factory);
    registry.list(&[1]).await;
    let call = Balancer::new(endpointer.clone(), Strategy::Random).pick().unwrap();
    registry.list(&[1, 2, 3]).await;
    let before: Vec<_> = endpointer.endpoints().unwrap().iter().map(Arc::downgrade).collect();

    let mut heavier = orders(3);
    heavier.weight = 9;
    registry.say(Ok(vec![heavier, orders(4)])).await;
    let after = endpointer.endpoints().unwrap();
    assert_eq!(after, [Arc::new(3), Arc::new(4)]);
    assert!(Arc::ptr_eq(&after[0], &before[2].upgrade().unwrap()));
    assert_eq!((before[0].strong_count(), before[1].strong_count()), (1, 0));
    drop(call);
    assert_eq!(before[0].strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_factory_that_fails_on_one_instance_spares_the_rest_and_is_asked_again() {
    static IS_MENDED: AtomicBool = AtomicBool::new(false);
    let registry = Puppet::default();
    let factory =
        |it: &Instance| (it.port != 2 || IS_MENDED.load(SeqCst)).then_some(it.port).ok_or("no");
    let endpointer = Endpointer::new(registry.instancer(), factory);
    registry.list(&[2]).await;
    let error = endpointer.endpoints().unwrap_err();
    assert!(
        error.kind() == ErrorKind::NoEndpoints && error.to_string().ends_with(": no"),
        "{error}"
    );
    registry.list(&[1, 2, 3]).await;
    assert_eq!(endpointer.endpoints().unwrap(), [1, 3]);
    IS_MENDED.store(true, SeqCst);
    sleep(2 * SECOND).await;
    assert_eq!(endpointer.endpoints().unwrap(), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_keeps_the_endpoints_unless_it_outlasts_the_timeout() {
    let registry = Puppet::default();
    let lenient = by_port(registry.instancer());
    let strict = lenient.clone().invalidate_on_error(10 * SECOND);
    registry.list(&[1]).await;
    registry.fail().await;
    sleep(9 * SECOND).await;
    assert_eq!(strict.endpoints().unwrap(), [1]);
    sleep(SECOND).await;
    assert_eq!(strict.endpoints().unwrap_err().to_string(), "it is down");
    assert_eq!(lenient.endpoints().unwrap(), [1]);

    registry.list(&[1]).await;
    sleep(5 * SECOND).await;
    assert_eq!(strict.endpoints().unwrap(), [1]);
}

#[tokio::test(start_paused = true)]
async fn towers_own_balancer_follows_an_instancer() {
    let registry = Puppet::default();
    let factory = |&Instance { port, .. }: &Instance| {
        Ok::<_, Infallible>(service_fn(move |()| std::future::ready(Ok::<_, Infallible>(port))))
    };
    let changes = registry.instancer().discover(factory);
    let mut balance =
        Balance::new(PendingRequestsDiscover::new(changes, CompleteOnResponse::default()));
    for port in [1, 2] {
        registry.list(&[port]).await;
        for _ in 0..10 {
            assert_eq!(balance.ready().await.unwrap().call(()).await.unwrap(), port);
        }
    }
    registry.fail().await;
    assert_eq!(balance.ready().await.unwrap().call(()).await.unwrap(), 2);
}
