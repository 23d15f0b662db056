//! A real etcd, kube-apiserver and kube-scheduler, which listen only on loopback.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use axum::Router;
use axum::http::Uri;
use axum_server::tls_rustls::RustlsConfig;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Answer, Api, Program, eventually};

const ADMIN_TOKEN: &str = "the-clusters-administrators-token";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct ControlPlane {
    /// As the cluster's administrator.
    pub api: Api,
    /// Where the stand-in for every node's kubelet serves logs.
    pub kubelet_port: u16,
    scheduler: Program,
    api_server: Program,
    _etcd: Program,
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(path.join("cert.pem"), identity.cert.pem()).unwrap();
        fs::write(path.join("key.pem"), identity.signing_key.serialize_pem()).unwrap();
        fs::write(path.join("tokens.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters\n")).unwrap();

        // etcd and the API server cannot be told to choose a port and say which.
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, peer, port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let etcd = run(
            path,
            &format!(
                "etcd --data-dir=etcd --unsafe-no-fsync --log-level=error
                 --listen-client-urls=http://127.0.0.1:{client} --advertise-client-urls=http://127.0.0.1:{client}
                 --listen-peer-urls=http://127.0.0.1:{peer} --initial-advertise-peer-urls=http://127.0.0.1:{peer}
                 --initial-cluster=default=http://127.0.0.1:{peer}"
            ),
        );
        // No controller runs here to make service accounts, or to lift the taint from a new node.
        let api_server = run(
            path,
            &format!(
                "kube-apiserver --etcd-servers=http://127.0.0.1:{client}
                 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
                 --tls-cert-file=cert.pem --tls-private-key-file=key.pem
                 --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
                 --service-account-key-file=cert.pem --service-account-signing-key-file=key.pem
                 --service-account-issuer=https://127.0.0.1:{port} --service-cluster-ip-range=10.0.0.0/24
                 --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
            ),
        );
        let api = Api::anonymous(&format!("https://127.0.0.1:{port}")).with_token(ADMIN_TOKEN);
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            let answers = async || api.request(Method::GET, path).send().await.ok()?.error_for_status().ok();
            eventually("the API server is ready", answers).await;
        }

        fs::write(path.join("administrator.json"), kubeconfig(&api.url, ADMIN_TOKEN)).unwrap();
        let scheduler =
            run(path, "kube-scheduler --kubeconfig=administrator.json --secure-port=0 --leader-elect=false");
        let kubelet_port = serve_logs(path).await;
        Self { api, kubelet_port, scheduler, api_server, _etcd: etcd, folder }
    }

    /// Applies the manual's roles for reading, and gives the path of a kubeconfig for its service account.
    pub async fn grant_documented_roles(&self) -> String {
        let collections = [
            "/api/v1/namespaces".to_owned(),
            "/api/v1/namespaces/gpuward/serviceaccounts".to_owned(),
            format!("{RBAC}/clusterroles"),
            format!("{RBAC}/clusterrolebindings"),
            format!("{RBAC}/clusterroles"),
            format!("{RBAC}/namespaces/kube-system/rolebindings"),
        ];
        self.apply_manifest(0, &collections).await;
        self.kubeconfig_of("gpuward").await
    }

    /// It holds `administrator.json`, a kubeconfig.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The path of a kubeconfig with a token of this service account, in the namespace `gpuward`.
    pub async fn kubeconfig_of(&self, account: &str) -> String {
        let tokens = format!("/api/v1/namespaces/gpuward/serviceaccounts/{account}/token");
        let issued: Value = self.api.post(&tokens, json!({"spec": {}})).await.json();
        let file = self.folder.path().join("gpuward.json");
        fs::write(&file, kubeconfig(&self.api.url, issued["status"]["token"].as_str().unwrap())).unwrap();
        file.to_str().unwrap().to_owned()
    }

    pub async fn grant_documented_role_to_act(&self) {
        self.apply_manifest(1, &[format!("{RBAC}/clusterroles"), format!("{RBAC}/clusterrolebindings")])
            .await;
    }

    async fn apply_manifest(&self, index: usize, collections: &[String]) {
        let manual = include_str!("../../docs/kubernetes.md");
        let manifest = manual.split("```yaml\n").nth(index + 1).unwrap().split_once("```").unwrap().0;
        assert_eq!(manifest.split("---\n").count(), collections.len());
        for (object, collection) in manifest.split("---\n").zip(collections) {
            let request =
                self.api.request(Method::POST, collection).header("content-type", "application/yaml");
            Answer::to(request.body(object)).await.ok();
        }
    }

    pub async fn patch(&self, path: &str, change: Value) {
        let request =
            self.api.request(Method::PATCH, path).header("content-type", "application/merge-patch+json");
        Answer::to(request.body(change.to_string())).await.ok();
    }

    pub fn crash(&mut self) {
        self.scheduler.kill();
        self.api_server.kill();
    }
}

fn run(folder: &Path, line: &str) -> Program {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    Program::spawn(command.args(words).current_dir(folder))
}

fn kubeconfig(server: &str, token: &str) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "cert.pem"}}],
        "users": [{"name": "test", "user": {"token": token}}],
    });
    config.to_string()
}

/// Every container's log is a line of bytes that are not text, and then the path that was asked for.
async fn serve_logs(folder: &Path) -> u16 {
    let tls = RustlsConfig::from_pem_file(folder.join("cert.pem"), folder.join("key.pem")).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let logs = Router::new().fallback(async |uri: Uri| [b"\xff\xfe\n", uri.path().as_bytes()].concat());
    tokio::spawn(axum_server::from_tcp_rustls(listener, tls).unwrap().serve(logs.into_make_service()));
    port
}
