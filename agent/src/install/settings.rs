//! The service's environment file, read as systemd reads it and edited without disturbing a person's lines.

use std::path::Path;

use anyhow::{Context, anyhow, bail};

use super::files;
use super::host::SETTINGS;
use crate::cli::run::parse_name;
use crate::uplink::{Address, parse_url};

pub(super) const SERVER: &str = "GPUWARD_SERVER";
pub(super) const PIN: &str = "GPUWARD_PIN";
pub(super) const ALLOW_HTTP: &str = "GPUWARD_ALLOW_HTTP";
pub(super) const JOIN_TOKEN: &str = "GPUWARD_JOIN_TOKEN";
pub(super) const NAME: &str = "GPUWARD_NAME";
pub(super) const REPAIRS: &str = "GPUWARD_ALLOW_REPAIRS";
pub(super) const STATE_DIR: &str = "GPUWARD_STATE_DIR";

const TEMPLATE: &str = include_str!("../../../deploy/systemd/agent.env");

pub(super) struct Settings(Vec<Line>);

struct Line {
    text: String,
    /// A name and its value.
    sets: Option<(String, String)>,
}

impl Line {
    fn parse(text: &str) -> Self {
        let sets = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), unquote(value.trim())));
        Self { text: text.to_owned(), sets }
    }

    /// A shell's habit that systemd would misread, and the agent might never notice.
    fn mistake(&self) -> Option<&'static str> {
        let (name, value) = self.text.trim().split_once('=')?;
        if name.starts_with(['#', ';']) {
            None
        } else if name.split_whitespace().count() > 1 && name.starts_with("export") {
            Some("systemd ignores a line that begins with `export`, so remove that word")
        } else if value.rsplit(['"', '\'']).next()?.replace('\t', " ").contains(" #") {
            Some("systemd takes a comment after a value for part of it, so give the comment its own line")
        } else {
            None
        }
    }

    fn value_of(&self, wanted: &str) -> Option<&str> {
        self.sets.as_ref().filter(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }
}

impl Settings {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let Some(bytes) = files::read(path)? else { return Ok(Self::parse(TEMPLATE)) };
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        Ok(Self::parse(&text.with_context(|| format!("{} must be saved as UTF-8", path.display()))?))
    }

    fn parse(text: &str) -> Self {
        Self(text.trim_start_matches('\u{feff}').lines().map(Line::parse).collect())
    }

    pub fn check(&self) -> anyhow::Result<()> {
        match (1..).zip(&self.0).find_map(|(number, line)| Some((number, line.mistake()?))) {
            Some((number, mistake)) => bail!("line {number} of {SETTINGS} is wrong: {mistake}"),
            None => Ok(()),
        }
    }

    pub fn text(&self) -> String {
        self.0.iter().flat_map(|line| [line.text.as_str(), "\n"]).collect()
    }

    /// The last line for a name is the one that counts.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find_map(|line| line.value_of(name)).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        if self.get(name) == Some(value) {
            return;
        }
        let line = Line::parse(&format!("{name}={}", quote(value)));
        match self.0.iter_mut().rfind(|line| line.value_of(name).is_some()) {
            Some(old) => *old = line,
            None => self.0.push(line),
        }
    }

    pub fn unset(&mut self, name: &str) {
        self.0.retain(|line| line.value_of(name).is_none());
    }

    pub fn address(&self) -> anyhow::Result<Address> {
        let wrong = |name, cause: &str| anyhow!("{name} in {SETTINGS} is wrong: {cause}");
        let server =
            self.get(SERVER).with_context(|| format!("{SETTINGS} names no server: give --server"))?;
        let is_yes = |text: &str| ["y", "yes", "t", "true", "on", "1"].contains(&&*text.to_ascii_lowercase());
        Ok(Address {
            server: parse_url(server).map_err(|cause| wrong(SERVER, &cause))?,
            pin: self.get(PIN).map(str::parse).transpose().map_err(|cause| wrong(PIN, cause))?,
            allow_http: self.get(ALLOW_HTTP).is_some_and(is_yes),
        })
    }

    /// The name that the agent will report under.
    pub fn name(&self) -> anyhow::Result<String> {
        let host_name = nix::unistd::gethostname().unwrap_or_default();
        let name = parse_name(self.get(NAME).unwrap_or(&host_name.to_string_lossy()));
        name.map_err(|cause| anyhow!("{cause}: give --name"))
    }
}

const SPECIAL: [char; 4] = ['"', '\\', '$', '`'];

/// In a form that systemd and a shell read alike.
fn quote(value: &str) -> String {
    if value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/=+@".contains(c)) {
        return value.to_owned();
    }
    let escaped = value.chars().flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c]));
    format!("\"{}\"", escaped.collect::<String>())
}

fn unquote(text: &str) -> String {
    let between = |mark| text.strip_prefix(mark)?.strip_suffix(mark);
    if let Some(literal) = between('\'') {
        return literal.to_owned();
    }
    let quoted = between('"');
    let mut rest = quoted.unwrap_or(text).chars().peekable();
    let mut value = String::new();
    while let Some(c) = rest.next() {
        let escaped = rest.next_if(|next| c == '\\' && (quoted.is_none() || SPECIAL.contains(next)));
        value.push(escaped.unwrap_or(c));
    }
    value
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn an_edit_leaves_every_other_line_alone() {
        let mut settings = Settings::parse("\u{feff}A=1\r\n# B=0\n  B = 'two words' \nC=\"3\"\nC=4\nD=5");
        assert_eq!(
            ["A", "B", "C", "E"].map(|name| settings.get(name)),
            [Some("1"), Some("two words"), Some("4"), None]
        );
        settings.set("B", "two words");
        settings.set("C", "6");
        settings.set("E", "7");
        settings.unset("D");
        assert_eq!(settings.text(), "A=1\n# B=0\n  B = 'two words' \nC=\"3\"\nC=6\nE=7\n");
    }

    #[test]
    fn what_only_a_shell_would_read_is_refused() {
        for (line, mistake) in
            [("export A=1", "`export`"), ("A=1 # one", "comment"), ("A='1'\t# one", "comment")]
        {
            let refusal =
                Settings::parse(&format!("# export B=2 # two\n{line}")).check().unwrap_err().to_string();
            assert!(refusal.contains("line 2") && refusal.contains(mistake), "{refusal}");
        }
    }

    #[test]
    fn any_value_stays_text() {
        for value in ["plain", "a b", "\"quoted\"", r"back\slash\", "$(id) `id` 'x' #;", "é"] {
            let mut settings = Settings::parse("");
            settings.set("A", value);
            assert_eq!(Settings::parse(&settings.text()).get("A"), Some(value));
            settings.check().unwrap();
            let script = format!("{}printf %s \"$A\"", settings.text());
            assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, value.as_bytes());
        }
    }
}
