use serde_json::{Value, json};

use crate::{Peer, Reply, client, eventually, free_port};

/// Headless Chromium, driven by WebDriver. It can reach nothing but loopback.
pub struct Browser {
    session: String,
    _driver: Peer,
}

impl Browser {
    /// Starts it with an empty profile.
    pub async fn start() -> Self {
        let port = free_port();
        let mut driver = Peer::new("chromedriver", format!("--port={port}"), port);
        driver.start().await;
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // The browser ends when the driver's end of the pipe closes.
            "--remote-debugging-pipe",
            &format!("--user-data-dir={}", driver.path("profile").display()),
        ];
        let wishes =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": arguments}}}});
        let mut this =
            Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let id = this.post("", wishes).await["sessionId"].take();
        this.session += &format!("/{}", id.as_str().expect("a session"));
        this
    }

    /// Goes to `url`.
    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    /// The value of a JavaScript expression.
    pub async fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Waits until the page shows `words`.
    pub async fn shows(&self, words: &str) {
        let expression = format!("document.body.innerText.includes({})", json!(words));
        eventually(&format!("the page to show {words:?}"), async || {
            self.eval(&expression).await == true
        })
        .await;
    }

    /// Presses each key, of which a tab and a line break are Tab and Enter.
    pub async fn press(&self, keys: &str) {
        let keys = keys.replace('\t', "\u{e004}").replace('\n', "\u{e007}");
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", json!({ "actions": [keyboard] })).await;
    }

    /// Gives the screen this width, and the user this preference: `light` or `dark`.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        let taste = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (command, parameters) in
            [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", taste)]
        {
            self.post(
                "/goog/cdp/execute",
                json!({"cmd": format!("Emulation.{command}"), "params": parameters}),
            )
            .await;
        }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let reply = Reply::to(client().post(format!("{}{path}", self.session)).json(&body)).await;
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.json()["value"].take()
    }
}
