//! docker-compose.yml as the real Compose reads it, and the image's files. No container is run.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use gpuward_protocol::api::Host;
use serde_json::Value;
use tempfile::TempDir;

use crate::container::{Container, PASSWORD, REPOSITORY, printed, tool};
use crate::support::{ADMIN_TOKEN, Api, Site, eventually};

/// The services, with this `.env`.
fn services(settings: &str) -> Result<Value, String> {
    let folder = TempDir::new().unwrap();
    fs::copy(format!("{REPOSITORY}/docker-compose.yml"), folder.path().join("docker-compose.yml")).unwrap();
    fs::write(folder.path().join(".env"), settings).unwrap();
    let config =
        printed(tool("docker-compose", folder.path()).args(["--profile=demo", "config", "--format=json"]))?;
    // Compose escapes what it prints, so that it can be read again.
    Ok(serde_json::from_str::<Value>(&config.replace("$$", "$")).unwrap()["services"].take())
}

fn container(service: &Value) -> Container {
    let arguments: Vec<String> = serde_json::from_value(service["command"].clone()).unwrap();
    let container = Container {
        words: [vec!["gpuward".to_owned()], arguments].concat(),
        variables: serde_json::from_value(service["environment"].clone()).unwrap(),
    };
    container.assert_every_variable_is_known();
    container
}

fn is_healthy(service: &Value, container: &Container) -> bool {
    let check = service["healthcheck"]["test"][1].as_str().unwrap();
    printed(tool("sh", Path::new("/")).args(["-c", check]).envs(&container.variables)).is_ok()
}

#[test]
fn there_is_no_default_password_and_only_the_server_can_leave_loopback() {
    for settings in ["", "POSTGRES_PASSWORD=\n"] {
        assert!(services(settings).unwrap_err().contains("put a password of your own in .env"));
    }
    let published = |settings: &str| {
        let services = services(&format!("POSTGRES_PASSWORD=secret\n{settings}")).unwrap();
        let services = services.as_object().unwrap().iter();
        let ports = services.filter_map(|(name, service)| Some((name, service.get("ports")?.get(0)?)));
        ports.map(|(name, port)| format!("{name} {}", port["host_ip"].as_str().unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(published(""), ["demo 127.0.0.1", "server 127.0.0.1"]);
    assert_eq!(published("PUBLISH=0.0.0.0:443"), ["demo 127.0.0.1", "server 0.0.0.0"]);
}

#[tokio::test]
async fn the_server_starts_with_any_password_and_passes_its_health_check() {
    let settings = format!("POSTGRES_PASSWORD='{PASSWORD}'\nGPUWARD_ADMIN_TOKEN={ADMIN_TOKEN}\n");
    let services = services(&settings).unwrap();
    let (site, service) = (Site::start().await, &services["server"]);
    let mut server = container(service);
    let database = server.provide_database(&site).await;
    assert_eq!(services[&database]["environment"]["POSTGRES_PASSWORD"], PASSWORD);
    let (inner, port) = server.listen_on_loopback("GPUWARD_LISTEN");
    assert_eq!(service["ports"][0]["target"], inner);
    // As it would on the container's own address.
    server.variables.insert("GPUWARD_TLS".into(), "true".into());

    let password = server.replace("PGPASSWORD", "another");
    server.start().says("password authentication failed").await;
    assert!(!is_healthy(service, &server));
    server.replace("PGPASSWORD", password);
    let mut running = server.start();
    running.says("Set up the first administrator: https://localhost:8480/").await;
    assert!(is_healthy(service, &server));
    Api::anonymous(&format!("https://127.0.0.1:{port}"))
        .with_token(ADMIN_TOKEN)
        .get("/api/v1/fleet")
        .await
        .ok();

    // As the manual does it: through standard output and input, with the server stopped for the restore.
    let folder = TempDir::new().unwrap();
    let backup = folder.path().join("gpuward.backup");
    server.words.truncate(1);
    printed(server.command().args(["backup", "-"]).stdout(File::create(&backup).unwrap())).unwrap();
    drop(running);
    printed(server.command().args(["restore", "--replace", "-"]).stdin(File::open(&backup).unwrap()))
        .unwrap();
}

#[tokio::test]
async fn the_demo_fills_a_database_of_its_own() {
    let services = services(&format!("POSTGRES_PASSWORD='{PASSWORD}'\nGPUWARD_HOSTS=2\n")).unwrap();
    let (site, folder) = (Site::start().await, TempDir::new().unwrap());
    let mut demo = container(&services["demo"]);
    let database = demo.provide_database(&site).await;
    assert_ne!(services[&database]["volumes"], services["postgres"]["volumes"]);
    let (_, port) = demo.listen_on_loopback("GPUWARD_LISTEN");
    let data = demo.replace("GPUWARD_DATA_DIR", folder.path().to_str().unwrap());
    assert_eq!(services["demo"]["volumes"][0]["target"], data);
    demo.variables.insert("GPUWARD_ADMIN_TOKEN".into(), ADMIN_TOKEN.into());

    let mut running = demo.start();
    running.says("Sign in: http://localhost:8481/").await;
    assert!(is_healthy(&services["demo"], &demo));
    let api = Api::anonymous(&format!("http://127.0.0.1:{port}")).with_token(ADMIN_TOKEN);
    eventually("the hosts enrol", async || {
        (api.list::<Host>("/api/v1/hosts").await.len() >= 2).then_some(())
    })
    .await;
}

#[test]
fn the_image_hands_a_hosts_program_to_nsenter() {
    let folder = TempDir::new().unwrap();
    // A shell writes it, since another test's child could inherit the open file and keep it from running.
    let nsenter = "#!/bin/sh\nprintf '%s|' \"${LD_LIBRARY_PATH-unset}\" \"$@\"\n";
    let install = r#"printf %s "$0" >nsenter && chmod +x nsenter"#;
    printed(tool("sh", folder.path()).args(["-c", install, nsenter])).unwrap();
    let link = folder.path().join("systemctl");
    symlink(format!("{REPOSITORY}/deploy/container/on-host"), &link).unwrap();
    let mut program = tool(link.to_str().unwrap(), folder.path());
    program.env("PATH", folder.path()).env("LD_LIBRARY_PATH", "/host").args(["--version", "two words"]);
    let said = printed(&mut program).unwrap();
    assert!(said.starts_with("unset|--target|1|--mount|--|"), "{said}");
    assert!(said.ends_with("|systemctl|--version|two words|"), "{said}");
}
