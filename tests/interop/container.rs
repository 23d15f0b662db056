//! Runs the real programs as a container's settings say, without a container.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output};

use sqlx::AssertSqlSafe;

use crate::support::{Program, Site, command};

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Each of these means something to a URL, a shell, YAML or the kubelet.
pub const PASSWORD: &str = r#"p@ss:/?#[]%41 &+="$(HOME)"#;

pub struct Container {
    /// The program's name, and its arguments.
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Container {
    /// Replaces what only a container could have, and gives what was there.
    pub fn replace(&mut self, variable: &str, value: impl Into<String>) -> String {
        self.variables.insert(variable.to_owned(), value.into()).unwrap_or_else(|| panic!("no {variable}"))
    }

    /// Moves a listener to a free port of loopback, and gives both ports: the container's, and that one.
    pub fn listen_on_loopback(&mut self, variable: &str) -> (u16, u16) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let address = self.replace(variable, format!("127.0.0.1:{port}"));
        (address.strip_prefix("0.0.0.0:").unwrap().parse().unwrap(), port)
    }

    /// Makes the URL's database, which takes only `PASSWORD`, in the PostgreSQL of `site`. Gives the URL's host.
    pub async fn provide_database(&mut self, site: &Site) -> String {
        let pool = site.server.pool();
        let real = pool.connect_options();
        // The socket is in the data folder, which the pool knows by a descriptor of this process.
        let data = fs::canonicalize(real.get_socket().unwrap()).unwrap();
        let rules = data.join("pg_hba.conf");
        let before = fs::read_to_string(&rules).unwrap();
        fs::write(&rules, format!("local gpuward all scram-sha-256\n{before}")).unwrap();
        let password = format!("ALTER ROLE gpuward PASSWORD '{PASSWORD}'");
        for statement in ["SELECT pg_reload_conf()", &password, "CREATE DATABASE gpuward"] {
            sqlx::raw_sql(AssertSqlSafe(statement)).execute(pool).await.unwrap();
        }
        let mut url: reqwest::Url = self.variables["GPUWARD_DATABASE_URL"].parse().unwrap();
        let host = url.host_str().unwrap().to_owned();
        url.set_host(Some("localhost")).unwrap();
        url.set_port(Some(real.get_port())).unwrap();
        url.query_pairs_mut().append_pair("host", data.to_str().unwrap());
        self.replace("GPUWARD_DATABASE_URL", url);
        host
    }

    pub fn command(&self) -> Command {
        let mut program = command(&self.words[0]);
        program.args(&self.words[1..]).envs(&self.variables);
        program
    }

    pub fn start(&self) -> Program {
        Program::spawn(&mut self.command())
    }

    /// A program would ignore a misspelt variable.
    pub fn assert_every_variable_is_known(&self) {
        let help = printed(command(&self.words[0]).args(&self.words[1..]).arg("--help")).unwrap();
        for name in self.variables.keys().filter(|name| name.starts_with("GPUWARD_")) {
            let is_known = ["=", "]"].iter().any(|end| help.contains(&format!("[env: {name}{end}")));
            assert!(is_known, "{:?} does not read {name}", self.words);
        }
    }
}

/// An outside program, with none of the developer's own settings.
pub fn tool(name: &str, home: &Path) -> Command {
    let mut tool = Command::new(name);
    tool.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).current_dir(home);
    tool
}

/// What a program prints, or its complaint.
pub fn printed(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
    let Output { status, stdout, stderr } = output;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if status.success() { Ok(text(&stdout)) } else { Err(text(&stderr) + &text(&stdout)) }
}
