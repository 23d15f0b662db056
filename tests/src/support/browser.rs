//! Headless Chromium, driven through WebDriver.
//!
//! An element is named by its `data-testid` and, in `more`, any further selector. Whatever finds, acts or
//! checks waits until it can, and shows the page's text and the console if it gives up.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Program};

const PATIENCE: Duration = Duration::from_secs(120);
const FLAGS: [&str; 11] = [
    "--headless",
    "--window-size=1440,1000",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    // Other programs' pages name hosts on the internet.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// A test must end with [`Self::close`], which is where the console is read.
pub struct Browser {
    pub page: Client,
    session: Api,
    is_closed: bool,
    // Chromium is in the driver's process group, and ends with it.
    _program: Program,
    _profile: TempDir,
    downloads: TempDir,
}

impl Browser {
    pub async fn open() -> Self {
        let (profile, downloads) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let mut program = Program::spawn(Command::new(on_path(&["chromedriver"])).arg("--port=0"));
        let port = program.says("started successfully on port ").await;
        let url = format!("http://127.0.0.1:{}", port.trim_end_matches('.'));
        let mut flags = Vec::from(FLAGS.map(String::from));
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium's sandbox cannot start as root.
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let binary = on_path(&["chromium", "chromium-browser", "google-chrome"]);
        let capabilities = [
            ("goog:chromeOptions".to_owned(), json!({"binary": binary, "args": flags})),
            ("goog:loggingPrefs".to_owned(), json!({"browser": "SEVERE"})),
        ];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let page = builder.capabilities(capabilities.into_iter().collect()).connect(&url).await.unwrap();
        let session = Api::anonymous(&format!("{url}/session/{}", page.session_id().await.unwrap().unwrap()));
        let browser =
            Self { page, session, is_closed: false, _program: program, _profile: profile, downloads };
        let saving = json!({"behavior": "allow", "downloadPath": browser.downloads.path()});
        browser.devtools("Browser.setDownloadBehavior", saving).await;
        browser
    }

    pub async fn open_on_a_phone() -> Self {
        let browser = Self::open().await;
        let screen = json!({"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": false});
        browser.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        browser
    }

    /// Ends the session, and fails if anything went wrong in the console.
    pub async fn close(mut self) {
        assert_eq!(self.console_errors().await, json!([]));
        self.page.clone().close().await.unwrap();
        self.is_closed = true;
    }

    pub async fn run(&self, script: &str) -> Value {
        self.page.execute(script, Vec::new()).await.unwrap()
    }

    /// Sends a command of the Chrome DevTools Protocol.
    pub async fn devtools(&self, command: &str, parameters: Value) -> Value {
        let answer =
            self.session.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await;
        answer.json::<Value>()["value"].take()
    }

    /// Takes the errors out of the console.
    pub async fn console_errors(&self) -> Value {
        self.session.post("/se/log", json!({"type": "browser"})).await.json::<Value>()["value"].take()
    }

    async fn until<T>(&self, what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(value) = check().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let (page, console) = (
            self.run("return `${location}\\n${document.body.innerText}`").await,
            self.console_errors().await,
        );
        panic!("gave up waiting until {what}\nconsole: {console}\npage: {}", page.as_str().unwrap());
    }
}

/// Finding.
impl Browser {
    pub async fn find(&self, id: &str, more: &str) -> Element {
        let selector = selector(id, more);
        let found = async || self.page.find(Locator::Css(&selector)).await.ok();
        self.until(&format!("the page has {selector}"), found).await
    }

    /// The text of every such element at this moment, in the page's order.
    pub async fn texts(&self, id: &str, more: &str) -> Vec<String> {
        let script =
            "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText ?? e.textContent)";
        serde_json::from_value(self.page.execute(script, vec![selector(id, more).into()]).await.unwrap())
            .unwrap()
    }

    async fn saying(&self, selector: &str, words: &str) -> Option<Element> {
        for element in self.page.find_all(Locator::Css(selector)).await.ok()? {
            if element.text().await.ok()?.contains(words) {
                return Some(element);
            }
        }
        None
    }
}

/// Acting. Each is tried again if its element has just been replaced.
impl Browser {
    pub async fn visit(&self, url: &str) {
        // This fails at once, and says why, where the server was built without its dashboard.
        Api::anonymous(url).get("").await.ok();
        self.page.goto(url).await.unwrap();
    }

    pub async fn sign_in(&self, name: &str, password: &str) {
        self.fill("sign-in-name", name).await;
        self.fill("sign-in-password", password).await;
        self.click("sign-in-submit", "").await;
        self.find("live-status", "[data-state='live']").await;
    }

    /// Follows the sidebar's link to `path`, through the menu on a phone.
    pub async fn go_to(&self, path: &str) {
        if self.find("menu", "").await.is_displayed().await.unwrap() {
            self.click("menu", "").await;
        }
        self.click("section", &format!("[href='{path}']")).await;
    }

    /// Clicks the page's first link to `path`.
    pub async fn follow(&self, path: &str) {
        let selector = format!("main a[href='{path}']");
        let clicked = async || self.page.find(Locator::Css(&selector)).await.ok()?.click().await.ok();
        self.until(&format!("a link to {path} can be followed"), clicked).await;
    }

    /// Types after whatever the field holds. `fantoccini::key::Key` has the keys that are not text.
    pub async fn fill(&self, id: &str, text: &str) {
        let typed = async || self.find(id, "").await.send_keys(text).await.ok();
        self.until(&format!("{id} takes keys"), typed).await;
    }

    /// Picks the option with this value in a `<select>`, or in the one inside the element.
    pub async fn choose(&self, id: &str, value: &str) {
        let chosen = async || self.find(id, &format!(" option[value='{value}']")).await.click().await.ok();
        self.until(&format!("{id} offers {value:?}"), chosen).await;
    }

    pub async fn click(&self, id: &str, more: &str) {
        self.click_saying(id, more, "").await;
    }

    /// Clicks the first such element that says these words, once it is enabled.
    pub async fn click_saying(&self, id: &str, more: &str, words: &str) {
        let selector = selector(id, more);
        let enabled = format!(":is({selector}):not(:disabled)");
        let clicked = async || self.saying(&enabled, words).await?.click().await.ok();
        self.until(&format!("{selector} can be clicked and says {words:?}"), clicked).await;
    }

    /// Clicks, and gives the name and the contents of the file that this downloads.
    pub async fn download(&self, id: &str, more: &str) -> (String, Vec<u8>) {
        self.click(id, more).await;
        let saved = async || {
            let mut files = fs::read_dir(self.downloads.path()).unwrap().flatten();
            let name = files.next()?.file_name().into_string().unwrap();
            let is_whole = !name.starts_with('.') && !name.ends_with(".crdownload") && files.next().is_none();
            is_whole.then_some(name)
        };
        let name = self.until("a file is downloaded", saved).await;
        let path = self.downloads.path().join(&name);
        let contents = fs::read(&path).unwrap();
        fs::remove_file(path).unwrap();
        (name, contents)
    }
}

/// Checking.
impl Browser {
    /// Some element with this id says these words.
    pub async fn reads(&self, id: &str, words: &str) {
        self.shows(id, "", &[words]).await;
    }

    /// One such element says all of these.
    pub async fn shows(&self, id: &str, more: &str, words: &[&str]) {
        let says_all = |text: &String| words.iter().all(|words| text.contains(words));
        let says = async || self.texts(id, more).await.iter().any(says_all).then_some(());
        self.until(&format!("{} says {words:?}", selector(id, more)), says).await;
    }

    /// There are exactly this many, which may be none.
    pub async fn counts(&self, id: &str, more: &str, count: usize) {
        let counted = async || (self.texts(id, more).await.len() == count).then_some(());
        self.until(&format!("the page has {count} of {}", selector(id, more)), counted).await;
    }

    /// Nothing makes the page scroll sideways.
    pub async fn fits(&self) {
        let excess =
            self.run("const e = document.documentElement; return e.scrollWidth - e.clientWidth").await;
        assert_eq!(excess, 0, "the page is wider than the screen");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        assert!(
            self.is_closed || std::thread::panicking(),
            "end with `browser.close()`, which reads the console"
        );
    }
}

fn selector(id: &str, more: &str) -> String {
    format!("[data-testid='{id}']{more}")
}

fn on_path(names: &[&str]) -> PathBuf {
    let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let mut candidates = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{} is not on PATH: run ./x test", names[0]))
}
