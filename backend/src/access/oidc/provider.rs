//! The authorisation code flow, with PKCE.
//!
//! The provider's description and keys are fetched for each sign-in. Those are rare, and so a key that it
//! adds or withdraws counts at once, on every server.

use anyhow::{Context, ensure};
use axum::http::{Request, header};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::TimeDelta;
use gpuward_protocol::Timestamp;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreIdToken, CoreProviderMetadata,
};
use openidconnect::{
    AccessToken, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
};
use serde_json::Value;
use url::Url;

use super::options::{OidcOptions, given};
use super::roles::RoleMap;
use super::transport::{Transport, check_private};

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub struct Provider {
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    scopes: Option<Vec<String>>,
    transport: Transport,
    pub roles: RoleMap,
    pub session_lifetime: TimeDelta,
}

/// What ties the two halves of one sign-in together.
pub struct Handshake {
    pub redirect_uri: String,
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

/// Someone for whom the provider vouches.
pub struct Person {
    pub subject: String,
    /// What they might be called, the best first. None of these identifies them.
    pub names: Vec<String>,
    pub groups: Option<Vec<String>>,
}

impl Provider {
    pub fn configured(options: &OidcOptions) -> anyhow::Result<Option<Self>> {
        let client_id = given(options.oidc_client_id.as_ref());
        let Some(issuer) = given(options.oidc_issuer.as_ref()) else {
            ensure!(client_id.is_none(), "--oidc-client-id needs --oidc-issuer");
            return Ok(None);
        };
        ensure!(!issuer.contains("/.well-known/"), "--oidc-issuer ends before /.well-known/");
        let issuer = IssuerUrl::new(issuer.to_owned()).context("--oidc-issuer is not a URL")?;
        check_private(issuer.url()).context("cannot use --oidc-issuer")?;
        let words = |list: &str| {
            list.split([' ', ',']).filter(|word| !matches!(*word, "" | "openid")).map(str::to_owned).collect()
        };
        Ok(Some(Self {
            client_id: ClientId::new(client_id.context("--oidc-issuer needs --oidc-client-id")?.to_owned()),
            client_secret: given(options.oidc_client_secret.as_ref()).map(|it| ClientSecret::new(it.into())),
            scopes: given(options.oidc_scopes.as_ref()).map(words),
            roles: RoleMap::new(options)?,
            transport: Transport::new(issuer.url(), options.oidc_ca_file.as_deref())?,
            session_lifetime: TimeDelta::from_std(options.oidc_session)?,
            issuer,
        }))
    }

    pub fn issuer(&self) -> &str {
        self.issuer.as_str()
    }

    pub async fn discover(&self) -> anyhow::Result<CoreProviderMetadata> {
        let metadata = CoreProviderMetadata::discover_async(self.issuer.clone(), &self.transport).await?;
        check_private(metadata.authorization_endpoint().url())?;
        Ok(metadata)
    }

    /// The provider's page, to which the browser goes.
    pub fn sign_in_page(&self, metadata: CoreProviderMetadata, handshake: &Handshake) -> anyhow::Result<Url> {
        let scopes = self.scopes.clone().unwrap_or_else(|| {
            // Some providers need this scope, and others refuse one that they do not know.
            let groups = metadata.scopes_supported().into_iter().flatten().map(|scope| scope.as_str());
            let groups = groups.filter(|&scope| scope == "groups");
            ["profile", "email"].into_iter().chain(groups).map(str::to_owned).collect()
        });
        let (state, nonce) = (CsrfToken::new(handshake.state.clone()), Nonce::new(handshake.nonce.clone()));
        let verifier = PkceCodeVerifier::new(handshake.verifier.clone());
        let client = self.client(metadata, handshake)?;
        let request = client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
        let request = request.set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier));
        Ok(request.add_scopes(scopes.into_iter().map(Scope::new)).url().0)
    }

    /// Trades the code that the browser brought back for the person.
    pub async fn redeem(
        &self,
        metadata: CoreProviderMetadata,
        handshake: &Handshake,
        code: String,
        now: Timestamp,
    ) -> anyhow::Result<Person> {
        let client = self.client(metadata, handshake)?;
        let tokens = client
            .exchange_code(AuthorizationCode::new(code))?
            .set_pkce_verifier(PkceCodeVerifier::new(handshake.verifier.clone()))
            .request_async(&self.transport)
            .await
            .context("it did not take the code")?;
        let token = tokens.id_token().context("it sent no ID token")?;
        let claims = self.verify(&client, token, handshake, now).context("its ID token is not valid")?;

        let subject = claims["sub"].as_str().filter(|it| !it.is_empty()).context("it named no subject")?;
        let mut person = Person {
            subject: subject.to_owned(),
            names: names(&claims),
            groups: self.roles.groups_in(&claims),
        };
        if let Some(url) =
            client.user_info_url().filter(|_| person.groups.is_none() || person.names.is_empty())
        {
            match self.user_info(url.as_str(), tokens.access_token(), subject).await {
                Ok(info) => {
                    person.names.extend(names(&info));
                    person.groups = person.groups.or_else(|| self.roles.groups_in(&info));
                }
                Err(error) if person.groups.is_none() => return Err(error.context("its user info failed")),
                Err(error) => tracing::debug!("cannot get a name from the user info: {error:#}"),
            }
        }
        Ok(person)
    }

    fn client(&self, metadata: CoreProviderMetadata, handshake: &Handshake) -> anyhow::Result<Client> {
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|it| it.contains(&CoreClientAuthMethod::ClientSecretBasic));
        Ok(CoreClient::from_provider_metadata(metadata, self.client_id.clone(), self.client_secret.clone())
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(RedirectUrl::new(handshake.redirect_uri.clone())?))
    }

    /// Gives all the token's claims as JSON, since the one for groups can be any of them.
    fn verify(
        &self,
        client: &Client,
        token: &CoreIdToken,
        handshake: &Handshake,
        now: Timestamp,
    ) -> anyhow::Result<Value> {
        let verifier = client.id_token_verifier().set_time_fn(move || now);
        let claims = token.claims(&verifier, &Nonce::new(handshake.nonce.clone()))?;
        ensure!(
            claims.authorized_party().is_none_or(|party| *party == self.client_id),
            "it was issued to another client"
        );
        let token = token.to_string();
        let payload = token.split('.').nth(1).context("it has no payload")?;
        Ok(serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload.trim_end_matches('='))?)?)
    }

    async fn user_info(&self, url: &str, token: &AccessToken, subject: &str) -> anyhow::Result<Value> {
        let request = Request::get(url)
            .header(header::ACCEPT, "application/json")
            .header(header::AUTHORIZATION, format!("Bearer {}", token.secret()))
            .body(Vec::new())?;
        let response = self.transport.send(request).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let info: Value = serde_json::from_slice(response.body()).context("it is not JSON")?;
        ensure!(info["sub"] == subject, "it is about another subject");
        Ok(info)
    }
}

fn names(claims: &Value) -> Vec<String> {
    let names =
        ["preferred_username", "email", "name"].into_iter().filter_map(|claim| claims[claim].as_str());
    names.map(str::to_owned).collect()
}
