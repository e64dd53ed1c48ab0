use serde_json::Value;

use crate::in_time;

/// A stream of server-sent events.
pub struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Events {
    /// Reads the body of `response`.
    pub fn new(response: reqwest::Response) -> Self {
        assert_eq!(response.status(), 200);
        Self { response, unread: Vec::new() }
    }

    /// The next event's data, or `None` at the stream's orderly end.
    pub async fn try_next(&mut self) -> Option<Value> {
        in_time("an event", async {
            loop {
                if let Some(data) = self.line().await?.strip_prefix(b"data: ") {
                    return Some(serde_json::from_slice(data).expect("an event is JSON"));
                }
            }
        })
        .await
    }

    /// The next event's data.
    pub async fn next(&mut self) -> Value {
        self.try_next().await.expect("the stream ended early")
    }

    async fn line(&mut self) -> Option<Vec<u8>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.unread.split_off(searched + end + 1);
                return Some(std::mem::replace(&mut self.unread, rest));
            }
            searched = self.unread.len();
            self.unread.extend_from_slice(&self.response.chunk().await.expect("the stream broke")?);
        }
    }
}
