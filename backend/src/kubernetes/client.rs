//! The connection to the API server: its settings, its deadlines, and its errors in plain words.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::builder::BoolishValueParser;
use futures_util::AsyncReadExt;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Config, Resource, ResourceExt};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tokio::time::timeout;

const PAGE: u32 = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const CHANGE_DEADLINE: Duration = Duration::from_secs(15);
const LOG_DEADLINE: Duration = Duration::from_secs(3);
const LOG_BYTES: u32 = 64 * 1024;
const ERROR_CHARS: usize = 500;

#[derive(Clone, clap::Args)]
pub struct KubernetesOptions {
    /// Read the Kubernetes cluster that this kubeconfig file names
    #[arg(long, env = "GPUWARD_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The context of that file to use [default: its current one]
    #[arg(long, env = "GPUWARD_KUBE_CONTEXT", requires = "kubeconfig")]
    kube_context: Option<String>,

    /// Read the Kubernetes cluster that the server runs in, as its pod's service account
    #[arg(long, env = "GPUWARD_IN_CLUSTER", value_parser = BoolishValueParser::new())]
    in_cluster: bool,

    /// Also change that cluster: taint held hosts' nodes, and evict their pods for repairs
    #[arg(long, env = "GPUWARD_KUBE_ACT", value_parser = BoolishValueParser::new())]
    pub(super) kube_act: bool,

    /// The name under which hosts are bound to that cluster. Give another cluster another name
    #[arg(long, env = "GPUWARD_KUBE_CLUSTER_NAME", value_name = "NAME", default_value = "kubernetes")]
    pub(super) kube_cluster_name: String,

    /// Keys of your own taints that do not mean "out of service". One that ends in * is a prefix
    #[arg(long, env = "GPUWARD_KUBE_STANDING_TAINTS", value_name = "KEYS", value_delimiter = ',')]
    pub(super) kube_standing_taints: Vec<String>,
}

pub enum Eviction {
    Accepted,
    Gone,
    /// Not yet, for this reason.
    Refused(String),
}

pub struct Client {
    kube: kube::Client,
    /// For changes. The other would wait out a disruption budget's refusal in silence.
    without_retries: kube::Client,
    /// With no user name or password.
    pub url: String,
}

impl Client {
    pub async fn configured(options: &KubernetesOptions) -> anyhow::Result<Option<Self>> {
        let client = match (&options.kubeconfig, options.in_cluster) {
            (None, false) => return Ok(None),
            (Some(_), true) => Err(anyhow!("give --kubeconfig or --in-cluster, not both")),
            (Some(file), false) => Self::from_file(file, options.kube_context.clone())
                .await
                .with_context(|| format!("cannot use the kubeconfig {}", file.display())),
            (None, true) => (Config::incluster().map_err(anyhow::Error::from).and_then(Self::new))
                .context("--in-cluster needs a pod's KUBERNETES_SERVICE_HOST and service account token"),
        };
        client.map(Some)
    }

    async fn from_file(file: &Path, context: Option<String>) -> anyhow::Result<Self> {
        let kubeconfig = Kubeconfig::read_from(file).map_err(unusable)?;
        let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
        let names_a_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
        let choice = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &choice).await.map_err(unusable)?;
        // HTTPS_PROXY is there for webhooks.
        config.proxy_url = config.proxy_url.filter(|_| names_a_proxy);
        anyhow::ensure!(config.proxy_url.is_none(), "gpuward cannot reach a cluster through a proxy");
        Self::new(config)
    }

    fn new(config: Config) -> anyhow::Result<Self> {
        let url = url::Url::parse(&config.cluster_url.to_string()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("its server is not an http or https URL")?.origin().ascii_serialization();
        let connect = |config| kube::Client::try_from(config).map_err(|error| anyhow!("{error}"));
        let mut once = config.clone();
        once.default_retry = false;
        Ok(Self { kube: connect(config)?, without_retries: connect(once)?, url })
    }

    /// Gives `each` every object that `fields` selects, holding only a page of them at a time.
    pub async fn list<K>(
        &self,
        fields: Option<&str>,
        mut each: impl FnMut(K) -> anyhow::Result<()>,
    ) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let api = Api::<K>::all(self.kube.clone());
        let mut params =
            ListParams { field_selector: fields.map(str::to_owned), ..ListParams::default() }.limit(PAGE);
        loop {
            let page = within(PAGE_DEADLINE, api.list(&params)).await;
            let page = page.with_context(|| format!("Cannot list {} at {}", K::plural(&()), self.url))?;
            page.items.into_iter().try_for_each(&mut each)?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn node(&self, name: &str) -> anyhow::Result<Node> {
        let node = within(CHANGE_DEADLINE, Api::all(self.kube.clone()).get(name)).await;
        node.with_context(|| format!("Cannot get the node {name}"))
    }

    /// Does nothing, and gives false, if the node has changed since it was read: the list is replaced whole.
    pub async fn replace_taints(&self, node: &Node, taints: &[Taint]) -> anyhow::Result<bool> {
        let name = node.name_any();
        let version = node.resource_version().context("the node has no resourceVersion")?;
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}));
        let params = PatchParams { field_manager: Some("gpuward".into()), ..PatchParams::default() };
        let replace = async {
            match Api::<Node>::all(self.without_retries.clone()).patch(&name, &params, &patch).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        within(CHANGE_DEADLINE, replace).await.with_context(|| format!("Cannot change the taints of {name}"))
    }

    /// `uid` spares a later pod of the same name, which may be on another node.
    pub async fn evict(&self, namespace: &str, name: &str, uid: &str) -> anyhow::Result<Eviction> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let pods = Api::<Pod>::namespaced(self.without_retries.clone(), namespace);
        let evict = async {
            match pods.create_subresource("eviction", name, &PostParams::default(), &eviction).await {
                Ok(IgnoredAny) => Ok(Eviction::Accepted),
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(Eviction::Gone),
                // 500 is also how a pod with two budgets is refused.
                Err(kube::Error::Api(status)) if matches!(status.code, 429 | 500) => {
                    let causes = status.details.iter().flat_map(|details| &details.causes);
                    let causes: String = causes.map(|cause| format!(" {}", cause.message)).collect();
                    Ok(Eviction::Refused(format!("{:.ERROR_CHARS$}{causes:.ERROR_CHARS$}", status.message)))
                }
                Err(error) => Err(error),
            }
        };
        within(CHANGE_DEADLINE, evict).await.with_context(|| format!("Cannot evict {namespace}/{name}"))
    }

    /// The last lines of a container of `pod`, which is `namespace/name`.
    pub async fn log(&self, pod: &str, container: &str, lines: usize) -> anyhow::Result<String> {
        let (namespace, name) = pod.split_once('/').context("the pod has no namespace")?;
        let params = LogParams {
            container: Some(container.to_owned()),
            tail_lines: Some(lines.try_into()?),
            limit_bytes: Some(LOG_BYTES.into()),
            ..LogParams::default()
        };
        let read = async {
            let stream =
                Api::<Pod>::namespaced(self.kube.clone(), namespace).log_stream(name, &params).await?;
            let mut bytes = Vec::new();
            let mut stream = std::pin::pin!(stream.take(LOG_BYTES.into()));
            stream.read_to_end(&mut bytes).await.map_err(kube::Error::ReadEvents)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        within(LOG_DEADLINE, read).await
    }
}

async fn within<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let cause = match timeout(deadline, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Err(_) => format!("there was no answer in {} s", deadline.as_secs()),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            401 => "the cluster does not accept gpuward's credential".to_owned(),
            403 => format!("{}. Grant the roles in docs/kubernetes.md", status.message),
            code => format!("{} (HTTP {code})", status.message),
        },
        // Every viewer reads this, and a credential plugin's own error can hold its environment.
        Ok(Err(kube::Error::Auth(_))) => "gpuward's credential could not be renewed".to_owned(),
        Ok(Err(error)) => anyhow::Error::new(error).root_cause().to_string(),
    };
    Err(anyhow!(cause.chars().take(ERROR_CHARS).collect::<String>()))
}

fn unusable(error: KubeconfigError) -> anyhow::Error {
    match error {
        // The parser's own message quotes the file, which holds credentials.
        KubeconfigError::Parse(error) => match error.location() {
            Some(location) => anyhow!("line {} is not a kubeconfig's YAML", location.line()),
            None => anyhow!("it is not a kubeconfig's YAML"),
        },
        KubeconfigError::CurrentContextNotSet => anyhow!("it has no current context: give --kube-context"),
        KubeconfigError::LoadContext(name) => anyhow!("it has no context called {name}"),
        KubeconfigError::ReadConfig(error, _) => error.into(),
        // These already end in their causes.
        other => anyhow!("{other}"),
    }
}
