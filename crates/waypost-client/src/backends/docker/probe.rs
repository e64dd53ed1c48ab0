//! Waits for the port of a container that has no HEALTHCHECK.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use waypost_core::{CheckStatus, Health};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Docker's proxy for a published port accepts whether or not the container does, and hangs up soon.
const PROXY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Probe {
    /// `None` until the first attempt has ended.
    answers: watch::Receiver<Option<bool>>,
    _task: AbortOnDropHandle<()>,
}

impl Probe {
    /// Tries `authority` until it answers, and then tells `answered`.
    pub fn start(authority: String, is_proxied: bool, answered: Arc<Notify>) -> Self {
        let (report, answers) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut pause = FIRST_PAUSE;
            while !is_open(&authority, is_proxied).await {
                report.send_replace(Some(false));
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 5 / 4);
            }
            report.send_replace(Some(true));
            answered.notify_one();
        });
        Self { answers, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn first_attempt(&mut self) {
        _ = self.answers.wait_for(Option::is_some).await;
    }

    pub fn verdict(&self) -> CheckStatus {
        match *self.answers.borrow() {
            Some(true) => CheckStatus::new("docker", Health::Passing, ""),
            _ => CheckStatus::new("docker", Health::Critical, "its port has not answered yet"),
        }
    }
}

async fn is_open(authority: &str, is_proxied: bool) -> bool {
    let Ok(Ok(stream)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(authority)).await else {
        return false;
    };
    !is_proxied || !matches!(timeout(PROXY_DELAY, stream.peek(&mut [0])).await, Ok(Ok(0) | Err(_)))
}
