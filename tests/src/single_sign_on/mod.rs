//! OpenID Connect, against a provider that can be told to misbehave.

mod provider;

use gpuward_protocol::api::ProblemCode::{Conflict, Forbidden, Unauthenticated};
use gpuward_protocol::api::{
    AuditEntry, BarredUser, CSRF_HEADER, OidcPage, OidcSession, Role, SessionState, User,
};
use reqwest::Url;
use serde_json::{Value, json};

use self::provider::{CLIENT, Key, Provider, Query, SECRET, unsigned};
use crate::sign_in::{PASSWORD, add_user, cookie_of, sign_in};
use crate::support::{Answer, Api, Site, command};

const CALLBACK: &str = "/api/v1/session/oidc/callback";

struct Stage {
    site: Site,
    provider: Provider,
}

/// A browser that is away at the provider.
struct Trip {
    cookie: String,
    request: Query,
}

impl Stage {
    async fn start(provider: Provider, more: &[&str]) -> Self {
        let flags = [
            ["--public-url", "http://gpuward.test"],
            ["--oidc-issuer", &provider.issuer],
            ["--oidc-ca-file", provider.ca_file.path().to_str().unwrap()],
            ["--oidc-client-id", CLIENT],
            ["--oidc-client-secret", SECRET],
            ["--oidc-administrator-groups", "sre"],
            ["--oidc-operator-groups", "oncall, ops"],
            ["--oidc-viewer-groups", "staff"],
        ];
        let site = Site::start_with(&[flags.as_flattened(), more].concat()).await;
        Self { site, provider }
    }

    fn visitor(&self) -> Api {
        self.site.with_headers(&[])
    }

    async fn begin(&self, return_to: &str) -> Trip {
        let answer = self.visitor().post("/api/v1/session/oidc", json!({"return_to": return_to})).await;
        let page: Url = answer.json::<OidcPage>().url.parse().unwrap();
        Trip { cookie: cookie_of(&answer).to_owned(), request: page.query_pairs().into_owned().collect() }
    }

    /// Sound claims, with `changes` over them. Null takes one away.
    fn claims(&self, trip: &Trip, changes: Value) -> Value {
        let now = self.site.clock.now().timestamp();
        let mut claims = json!({
            "iss": self.provider.issuer, "aud": CLIENT, "iat": now, "exp": now + 300, "nonce": trip.request["nonce"],
            "sub": "1", "preferred_username": "ada", "groups": ["staff"],
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }

    /// What the provider sends the browser back with.
    fn answer(&self, trip: &Trip, changes: Value) -> Value {
        let token = self.provider.books().published.sign(&self.claims(trip, changes));
        json!({"state": trip.request["state"], "code": self.provider.grant(&trip.request, token)})
    }

    async fn finish(&self, trip: &Trip, answer: &Value) -> Answer {
        self.site.with_headers(&[("cookie", &trip.cookie)]).post(CALLBACK, answer).await
    }

    async fn sign_in(&self, changes: Value) -> Answer {
        let trip = self.begin("/").await;
        self.finish(&trip, &self.answer(&trip, changes)).await
    }

    /// Gives the user's name and role, and their browser.
    async fn admitted(&self, changes: Value) -> (String, Role, Api) {
        let answer = self.sign_in(changes).await;
        let session = answer.json::<OidcSession>().session;
        let headers = [("cookie", cookie_of(&answer)), (CSRF_HEADER, &*session.csrf_token)];
        (session.user.clone(), session.role, self.site.with_headers(&headers))
    }
}

#[tokio::test]
async fn only_a_sound_answer_to_this_browser_signs_in() {
    let provider = Provider::start().await;
    provider.books().is_down = true;
    let stage = Stage::start(provider, &["--password-sign-in", "false"]).await;
    let (site, provider) = (&stage.site, &stage.provider);
    let state: SessionState = stage.visitor().get("/api/v1/session").await.json();
    assert_eq!((state.single_sign_on, state.password_sign_in, state.needs_setup), (true, false, false));
    add_user(site, "local", Role::Viewer).await;
    sign_in(site, "local", PASSWORD).await.refused(Forbidden, "turned off");
    assert_eq!(stage.visitor().post("/api/v1/session/oidc", json!({})).await.status, 503);
    provider.books().is_down = false;

    provider.books().user_info = json!({"sub": "someone else", "groups": ["sre"]});
    for (changes, words) in [
        (json!({"nonce": "another"}), "nonce"),
        (json!({"nonce": null}), "nonce"),
        (json!({"aud": "another-client"}), "audience"),
        (json!({"aud": [CLIENT, "another-client"]}), "audience"),
        (json!({"azp": "another-client"}), "another client"),
        (json!({"iss": format!("{}/", provider.issuer)}), "issuer"),
        (json!({"exp": site.clock.now().timestamp() - 1}), "expired"),
        (json!({"groups": null}), "another subject"),
    ] {
        stage.sign_in(changes).await.refused(Unauthenticated, words);
    }
    let forgeries: [fn(&Value) -> String; 3] = [
        |claims| Key::new("unknown").sign(claims),
        |claims| Key::new("first").sign(claims),
        |claims| unsigned(&json!({"alg": "none"}), claims) + ".",
    ];
    for forge in forgeries {
        let trip = stage.begin("/").await;
        let code = provider.grant(&trip.request, forge(&stage.claims(&trip, json!({}))));
        let answer = json!({"state": trip.request["state"], "code": code});
        stage.finish(&trip, &answer).await.refused(Unauthenticated, "ID token is not valid");
    }

    // Neither another browser's state nor its code is of any use here.
    let (ours, theirs) = (stage.begin("/").await, stage.begin("/").await);
    let mut stolen = stage.answer(&theirs, json!({}));
    stage.finish(&ours, &stolen).await.refused(Unauthenticated, "not begun in this browser");
    stage.visitor().post(CALLBACK, &stolen).await.refused(Unauthenticated, "not begun in this browser");
    stolen["state"] = json!(ours.request["state"]);
    stage.finish(&ours, &stolen).await.refused(Unauthenticated, "invalid_grant");
    let denial = json!({"state": theirs.request["state"], "error": "access_denied"});
    stage.finish(&theirs, &denial).await.refused(Forbidden, "access_denied");
    let slow = stage.begin("/").await;
    site.advance(15 * 60);
    stage.finish(&slow, &stage.answer(&slow, json!({}))).await.refused(Unauthenticated, "has expired");
    assert_eq!(site.count("sessions").await, 0);

    // One server begins and another finishes, with a key that the provider made in between.
    let trip = stage.begin("/hosts?state=idle").await;
    assert_eq!(trip.request["redirect_uri"], "http://gpuward.test/sign-in/oidc");
    provider.books().published = Key::new("second");
    let second = site.second_server().await;
    let browser = Api::anonymous(second.local_url()).with_headers(&[("cookie", &trip.cookie)]);
    let signed_in: OidcSession = browser.post(CALLBACK, stage.answer(&trip, json!({}))).await.json();
    assert_eq!((&*signed_in.session.user, &*signed_in.return_to), ("ada", "/hosts?state=idle"));
    stage.finish(&trip, &stage.answer(&trip, json!({}))).await.refused(Unauthenticated, "has been used");
    second.stop().await;

    for elsewhere in ["https://other.test/", "//other.test", "/\\other.test", "/\t/other.test", ""] {
        let trip = stage.begin(elsewhere).await;
        let signed_in: OidcSession = stage.finish(&trip, &stage.answer(&trip, json!({}))).await.json();
        assert_eq!(signed_in.return_to, "/", "{elsewhere}");
    }
}

#[tokio::test]
async fn groups_decide_the_role_and_the_subject_decides_the_account() {
    let stage = Stage::start(Provider::start().await, &[]).await;
    let site = &stage.site;
    let local = add_user(site, "Ada", Role::Administrator).await;

    let (name, role, ada) = stage.admitted(json!({"groups": ["staff", "ops"]})).await;
    assert_eq!((&*name, role), ("ada (2)", Role::Operator));
    let (name, role, _) = stage.admitted(json!({"preferred_username": "renamed", "groups": ["sre"]})).await;
    assert_eq!((&*name, role), ("ada (2)", Role::Administrator));
    let users: Vec<User> = ada.list("/api/v1/users").await;
    assert_eq!((users.len(), &users[0]), (2, &local));
    let account = format!("/api/v1/users/{}", users[1].id);
    site.put(&format!("{account}/role"), json!({"role": "viewer"})).await.refused(Conflict, "their groups");
    let reset = site.put(&format!("{account}/password"), json!({"password": PASSWORD})).await;
    reset.refused(Conflict, "single sign-on");
    ada.put("/api/v1/session/password", json!({"new_password": PASSWORD}))
        .await
        .refused(Conflict, "single sign-on");

    for (subject, wanted, given) in [("2", "gpuward", "gpuward (2)"), ("3", "token:ci\n", "token-ci")] {
        assert_eq!(stage.admitted(json!({"sub": subject, "preferred_username": wanted})).await.0, given);
    }
    stage.provider.books().user_info = json!({"sub": "4", "email": "bo@example.org", "groups": ["oncall"]});
    let terse = json!({"sub": "4", "preferred_username": null, "groups": null});
    let (name, role, bo) = stage.admitted(terse.clone()).await;
    assert_eq!((&*name, role), ("bo@example.org", Role::Operator));

    stage.sign_in(json!({"sub": "5", "groups": ["guests"]})).await.refused(Forbidden, "sent these: guests");
    stage.sign_in(json!({"groups": []})).await.refused(Forbidden, "no group that has a role");
    ada.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");

    let removed = site.list::<User>("/api/v1/users").await.pop().unwrap();
    site.delete(&format!("/api/v1/users/{}", removed.id)).await.ok();
    bo.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
    stage.sign_in(terse.clone()).await.refused(Forbidden, "removed this account");
    let barred: Vec<BarredUser> = site.list("/api/v1/barred-users").await;
    site.delete(&format!("/api/v1/barred-users/{}", barred[0].id)).await.ok();
    let (_, _, bo) = stage.admitted(terse).await;
    assert_eq!(site.list::<AuditEntry>("/api/v1/audit?action=user.refused").await.len(), 3);

    site.advance(8 * 3600 - 600);
    bo.get("/api/v1/fleet").await.ok();
    site.advance(600);
    bo.get("/api/v1/fleet").await.refused(Unauthenticated, "Sign in");
}

#[test]
fn settings_that_cannot_work_stop_the_server_at_once() {
    let sound = "--oidc-issuer https://127.0.0.1:1 --oidc-client-id gpuward";
    for (flags, words) in [
        ("--password-sign-in false".to_owned(), "nobody could sign in"),
        ("--oidc-issuer https://127.0.0.1:1".to_owned(), "needs --oidc-client-id"),
        ("--oidc-issuer http://id.test".to_owned(), "is not https"),
        (sound.to_owned(), "would admit nobody"),
        (format!("{sound} --oidc-operator-groups *"), "cannot be *"),
        (format!("{sound} --oidc-viewer-groups * --oidc-ca-file /dev/null"), "no PEM certificate"),
    ] {
        // If the settings were taken, this would end it.
        let serve = ["serve", "--listen", "127.0.0.1:0", "--database-url", "none"];
        let output = command("gpuward").args(serve).args(flags.split(' ')).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(words), "{flags}: {said}");
    }
}
