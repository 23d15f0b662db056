//! The Helm chart, installed by the real Helm in a real control plane, and the kubelet's part in running it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::container::{Container, REPOSITORY, printed, tool};
use crate::control_plane::ControlPlane;

pub const CORE: &str = "/api/v1/namespaces/gpuward";
pub const APPS: &str = "/apis/apps/v1/namespaces/gpuward";

/// Runs Helm on the chart, in `folder`.
pub fn helm(folder: &Path, arguments: &[&str], values: &Value) -> Result<String, String> {
    fs::write(folder.join("values.json"), values.to_string()).unwrap();
    let mut helm = tool("helm", folder);
    helm.env("KUBECONFIG", "administrator.json")
        .args(arguments)
        .arg(format!("{REPOSITORY}/deploy/helm/gpuward"));
    printed(helm.args(["--namespace=gpuward", "--values=values.json"]))
}

/// The least that must be given, and then `more`.
pub fn values(more: Value) -> Value {
    let mut values = json!({
        "image": {"repository": "registry.example.org/gpuward"},
        "database": {"url": "postgres://gpuward@db/gpuward", "passwordSecret": {"name": "database"}},
    });
    values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    values
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

impl ControlPlane {
    /// Installs or upgrades the release `gpuward`, and gives its notes.
    pub fn install(&self, values: &Value) -> String {
        helm(self.folder(), &["upgrade", "--install", "--create-namespace", "gpuward"], values).unwrap()
    }

    /// Puts back whatever a test has changed.
    pub fn reinstall(&self, values: &Value) {
        helm(self.folder(), &["upgrade", "--force-conflicts", "gpuward"], values).unwrap();
    }

    /// The pod that `workload`, such as `deployments/gpuward`, would make.
    pub async fn template(&self, workload: &str) -> Value {
        self.api.get(&format!("{APPS}/{workload}")).await.json::<Value>()["spec"]["template"].take()
    }

    pub async fn add_secret(&self, name: &str, data: Value) {
        self.api
            .post(&format!("{CORE}/secrets"), json!({"metadata": {"name": name}, "stringData": data}))
            .await
            .ok();
    }

    pub async fn secret(&self, name: &str) -> BTreeMap<String, String> {
        let secret: Value = self.api.get(&format!("{CORE}/secrets/{name}")).await.json();
        let decode = |value| String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap();
        secret["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), decode(value))).collect()
    }

    /// Makes a pod's mounts under `root`, with its secrets in them, and points its variables there.
    pub async fn prepare(&self, pod: &Value, node: &str, root: &Path) -> Container {
        let (spec, root) = (&pod["spec"]["containers"][0], root.to_str().unwrap());
        let mut mounts = Vec::new();
        for mount in each(&spec["volumeMounts"]) {
            let folder = format!("{root}{}", text(&mount["mountPath"]));
            fs::create_dir_all(&folder).unwrap();
            mounts.push(text(&mount["mountPath"]));
            let volume =
                each(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            let Some(source) = volume.get("secret") else { continue };
            let mut files = self.secret(text(&source["secretName"])).await;
            if let Some(items) = source.get("items") {
                let file = |item: &Value| (text(&item["path"]).to_owned(), files[text(&item["key"])].clone());
                files = each(items).map(file).collect();
            }
            files.iter().for_each(|(name, content)| fs::write(format!("{folder}/{name}"), content).unwrap());
        }
        let relocate = |part: &str| match mounts.iter().any(|mount| Path::new(part).starts_with(mount)) {
            true => format!("{root}{part}"),
            false => part.to_owned(),
        };

        let mut variables = BTreeMap::new();
        for variable in each(&spec["env"]) {
            let value = if let Some(source) = variable.pointer("/valueFrom/secretKeyRef") {
                self.secret(text(&source["name"])).await[text(&source["key"])].clone()
            } else if let Some(field) = variable.pointer("/valueFrom/fieldRef/fieldPath") {
                assert_eq!(field, "spec.nodeName");
                node.to_owned()
            } else {
                text(&variable["value"])
                    .replace("$$", "$")
                    .split(':')
                    .map(relocate)
                    .collect::<Vec<_>>()
                    .join(":")
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }
        let words = each(&spec["command"]).map(|word| text(word).trim_start_matches("/usr/bin/").to_owned());
        let container = Container { words: words.collect(), variables };
        container.assert_every_variable_is_known();
        container
    }

    /// The release's server, with its own service account's token in a kubeconfig instead of in a pod's files.
    pub async fn prepare_server(&self, root: &Path) -> Container {
        let pod = self.template("deployments/gpuward").await;
        let mut server = self.prepare(&pod, "", root).await;
        assert_eq!(server.replace("GPUWARD_IN_CLUSTER", "false"), "true");
        assert_eq!(pod["spec"]["automountServiceAccountToken"], true);
        let kubeconfig = self.kubeconfig_of(text(&pod["spec"]["serviceAccountName"])).await;
        server.variables.insert("GPUWARD_KUBECONFIG".into(), kubeconfig);
        server
    }
}
