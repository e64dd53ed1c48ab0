use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use waypost_client::backends::fixed::Fixed;
use waypost_client::*;

use crate::support::*;

#[derive(Clone, Default)]
struct Desk(Arc<Ledger>);

#[derive(Default)]
struct Ledger {
    is_open: Mutex<bool>,
    calls: Mutex<Vec<(&'static str, Instant)>>,
    forget: Notify,
}

impl Desk {
    fn note(&self, call: &'static str) -> Result<(), Error> {
        self.0.calls.lock().push((call, Instant::now()));
        self.0
            .is_open
            .lock()
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::Unavailable, "shut"))
    }

    fn take_calls(&self) -> Vec<&'static str> {
        self.0.calls.lock().drain(..).map(|(call, _)| call).collect()
    }
}

impl Backend for Desk {
    fn watch(&self, _: &Query) -> Result<Updates, Error> {
        Err(Error::new(ErrorKind::Unsupported, "it only registers"))
    }

    fn presence(&self, _: Registration) -> Result<Option<Box<dyn Presence>>, Error> {
        Ok(Some(Box::new(self.clone())))
    }
}

#[async_trait]
impl Presence for Desk {
    async fn register(&mut self) -> Result<(), Error> {
        self.note("register")
    }

    async fn keep(&mut self) -> Error {
        self.0.forget.notified().await;
        Error::new(ErrorKind::NotFound, "forgotten")
    }

    async fn deregister(&mut self) -> Result<(), Error> {
        self.note("deregister")
    }
}

#[tokio::test(start_paused = true)]
async fn a_registrar_reports_backs_off_recovers_and_leaves_when_dropped() {
    let desk = Desk::default();
    let registrar = Discovery::new(desk.clone()).register(Registration::new("orders", 1)).unwrap();
    assert_eq!(registrar.ready(SECOND).await.unwrap_err().to_string(), "shut");
    let times: Vec<_> = desk.0.calls.lock().iter().map(|(_, time)| *time).collect();
    for (pair, expected) in times.windows(2).zip([10, 20, 40, 80, 160]) {
        assert!((expected / 2..=expected * 3 / 2 + 1).contains(&(pair[1] - pair[0]).as_millis()));
    }

    *desk.0.is_open.lock() = true;
    registrar.ready(10 * SECOND).await.unwrap();
    sleep(60 * SECOND).await;
    desk.take_calls();
    desk.0.forget.notify_one();
    sleep(SECOND / 50).await;
    assert_eq!(desk.take_calls(), ["register"]);

    drop(registrar);
    settle().await;
    assert_eq!(desk.take_calls(), ["deregister"]);
}

#[tokio::test]
async fn where_the_platform_registers_a_registrar_has_nothing_to_do() {
    let registrar = Discovery::new(Fixed::default()).register(Registration::new("a", 1)).unwrap();
    assert!(matches!(registrar.status(), Status::Registered));
    registrar.deregister().await.unwrap();
}
