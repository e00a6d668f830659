//! Headless Chromium, through `chromedriver`. Both are found on `PATH`, or in `CHROMIUM` and
//! `CHROMEDRIVER`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, eventually, has};

/// The key of an element's id in the WebDriver protocol.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub(super) const ENTER: &str = "\u{e007}";
pub(super) const TAB: &str = "\u{e004}";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scripts {
    On,
    Off,
}

pub(super) struct Browser {
    driver: Child,
    http: ureq::Agent,
    session: String,
    home: TempDir,
}

impl Browser {
    pub(super) fn new(scripts: Scripts) -> Self {
        let home = tempfile::tempdir().unwrap();
        let program = std::env::var_os("CHROMEDRIVER").unwrap_or("chromedriver".into());
        let mut command = Command::new(program);
        command
            .arg("--port=0")
            .env("HOME", home.path())
            .env("TMPDIR", home.path());
        let driver = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut driver = driver.expect("install the packages chromium and chromium-driver");
        let mut log = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port =
            log.find_map(|line| Some(line.ok()?.split_once("successfully on port ")?.1.to_owned()));
        std::thread::spawn(move || log.count());

        let http = ureq::Agent::config_builder().http_status_as_error(false);
        let http = http
            .proxy(None)
            .timeout_global(Some(crate::support::MINUTE * 2));
        let mut browser = Self {
            driver,
            http: http.build().new_agent(),
            session: format!(
                "http://127.0.0.1:{}/session",
                port.unwrap().trim_end_matches('.')
            ),
            home,
        };
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": browser.options(scripts),
            "goog:loggingPrefs": { "browser": "SEVERE" },
        }}});
        let id = browser.command("", wanted).unwrap()["sessionId"].take();
        browser.session += &format!("/{}", id.as_str().unwrap());
        browser
    }

    fn options(&self, scripts: Scripts) -> Value {
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --disable-dev-shm-usage \
            --no-proxy-server --window-size=1300,900";
        let mut args = Vec::from_iter(flags.split(' ').map(str::to_owned));
        args.push(format!(
            "--user-data-dir={}/profile",
            self.home.path().display()
        ));
        // Chromium refuses to start its sandbox as root.
        if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
            args.push("--no-sandbox".to_owned());
        }
        let setting = if scripts == Scripts::On { 1 } else { 2 };
        let mut options = json!({
            "args": args,
            "prefs": { "profile.managed_default_content_settings.javascript": setting },
        });
        if let Ok(binary) = std::env::var("CHROMIUM") {
            options["binary"] = binary.into();
        }
        options
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let request = self.http.post(format!("{}{path}", self.session));
        let response = request.send(body.to_string()).unwrap();
        let is_success = response.status().is_success();
        let reply = response.into_body().read_to_string().unwrap();
        let value = serde_json::from_str::<Value>(&reply).unwrap()["value"].take();
        match is_success {
            true => Ok(value),
            false => Err(format!("{path} {body}: {}", value["message"])),
        }
    }

    pub(super) fn go(&self, url: &str) {
        self.command("/url", json!({ "url": url })).unwrap();
    }

    pub(super) fn back(&self) {
        self.command("/back", json!({})).unwrap();
    }

    pub(super) fn open(&self, server: &Server, page: &str) {
        self.go(&format!("{}{page}", server.url));
    }

    /// It runs even where the page's own scripts do not.
    #[track_caller]
    pub(super) fn eval(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        eventually(|| self.command("/execute/sync", script.clone()))
    }

    /// Waits until the page has `text`, and returns all of its text.
    #[track_caller]
    pub(super) fn shows(&self, text: &str) -> String {
        eventually(|| {
            let shown = self.eval("document.body?.innerText.replace(/\\s+/g, ' ') ?? ''");
            let shown = shown.as_str().unwrap();
            has(shown, text).map(|()| shown.to_owned())
        })
    }

    #[track_caller]
    pub(super) fn await_truth(&self, expression: &str) {
        eventually(|| match self.eval(expression) {
            Value::Bool(true) => Ok(()),
            other => Err(format!("{expression} is {other}")),
        });
    }

    /// A `selector` that starts with a slash is XPath, and any other is CSS.
    #[track_caller]
    fn on_element(&self, selector: &str, action: &str, body: &Value) {
        let using = if selector.starts_with('/') {
            "xpath"
        } else {
            "css selector"
        };
        eventually(|| {
            let found = self.command("/element", json!({ "using": using, "value": selector }))?;
            let id = found[ELEMENT].as_str().unwrap();
            self.command(&format!("/element/{id}/{action}"), body.clone())
        });
    }

    #[track_caller]
    pub(super) fn click(&self, selector: &str) {
        self.on_element(selector, "click", &json!({}));
    }

    /// Clicks what leads to another page, and waits for that.
    #[track_caller]
    pub(super) fn follow(&self, selector: &str) {
        self.eval("document.isLeft = true");
        self.click(selector);
        self.await_truth("!document.isLeft && document.readyState === 'complete'");
    }

    /// Follows the first button or link in `main` whose label starts with `label`.
    #[track_caller]
    pub(super) fn press(&self, label: &str) {
        self.press_in("//main", label);
    }

    #[track_caller]
    pub(super) fn press_in(&self, xpath: &str, label: &str) {
        self.follow(&format!(
            "{xpath}//*[self::button or self::a][starts-with(normalize-space(), '{label}')]"
        ));
    }

    #[track_caller]
    pub(super) fn fill(&self, selector: &str, text: &str) {
        self.on_element(selector, "value", &json!({ "text": text }));
    }

    /// Presses each key, wherever the focus is.
    pub(super) fn keys(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key }));
        let strokes = Vec::from_iter(keys.chars().flat_map(stroke));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.command("/actions", json!({ "actions": [keyboard] }))
            .unwrap();
    }

    pub(super) fn emulate(&self, command: &str, params: Value) {
        let body = json!({ "cmd": format!("Emulation.{command}"), "params": params });
        self.command("/goog/cdp/execute", body).unwrap();
    }

    /// Script errors, failed requests and breaches of the content security policy, since the last
    /// call.
    pub(super) fn errors(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({ "type": "browser" }));
        log.unwrap().as_array().unwrap().clone()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.http.delete(&self.session).call().ok();
        self.driver.kill().ok();
        self.driver.wait().ok();
    }
}
