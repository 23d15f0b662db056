//! From a user's claims to their groups, and from those to a role.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::str::FromStr;

use anyhow::ensure;
use gpuward_protocol::api::Role;
use serde_json::Value;

use super::options::OidcOptions;

const EVERYONE: &str = "*";

/// Names with commas between them. `\,` is a comma within one, as LDAP's have.
#[derive(Debug, Clone, Default)]
pub struct Groups(BTreeSet<String>);

impl FromStr for Groups {
    type Err = Infallible;

    fn from_str(list: &str) -> Result<Self, Infallible> {
        // No argument or variable can hold a NUL.
        let list = list.replace(r"\,", "\0");
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        Ok(Self(names.map(|name| name.replace('\0', ",")).collect()))
    }
}

pub struct RoleMap {
    pub claim: String,
    /// The highest role first.
    groups: [(Role, Groups); 3],
}

impl RoleMap {
    pub fn new(options: &OidcOptions) -> anyhow::Result<Self> {
        let groups = [
            (Role::Administrator, &options.oidc_administrator_groups),
            (Role::Operator, &options.oidc_operator_groups),
            (Role::Viewer, &options.oidc_viewer_groups),
        ]
        .map(|(role, groups)| (role, groups.clone().unwrap_or_default()));
        ensure!(
            groups.iter().any(|(_, groups)| !groups.0.is_empty()),
            "single sign-on would admit nobody: give --oidc-administrator-groups, --oidc-operator-groups or \
             --oidc-viewer-groups"
        );
        for (role, groups) in &groups[..2] {
            ensure!(
                !groups.0.contains(EVERYONE),
                "--oidc-{role}-groups cannot be {EVERYONE}: name the groups"
            );
        }
        let claim = options.oidc_groups_claim.trim();
        ensure!(!claim.is_empty(), "--oidc-groups-claim is empty");
        Ok(Self { claim: claim.to_owned(), groups })
    }

    pub fn has_administrators(&self) -> bool {
        self.groups.iter().any(|(role, groups)| *role == Role::Administrator && !groups.0.is_empty())
    }

    /// `None` where the claim is absent, which is not the same as a user with no groups.
    pub fn groups_in(&self, claims: &Value) -> Option<Vec<String>> {
        match find(claims, &self.claim)? {
            Value::Array(names) => Some(names.iter().filter_map(name).collect()),
            Value::Object(names) => Some(names.keys().cloned().collect()),
            one => name(one).map(|name| vec![name]),
        }
    }

    pub fn highest_role(&self, held: &[String]) -> Option<Role> {
        let admits =
            |groups: &Groups| groups.0.contains(EVERYONE) || held.iter().any(|it| groups.0.contains(it));
        self.groups.iter().find(|(_, groups)| admits(groups)).map(|&(role, _)| role)
    }
}

fn name(value: &Value) -> Option<String> {
    match value {
        Value::String(name) => Some(name.clone()),
        Value::Number(id) => Some(id.to_string()),
        _ => None,
    }
}

/// A claim's own name can have dots too, so each dot is tried as the place to go down.
fn find<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    let below = |(at, _)| find(claims.get(&path[..at])?, &path[at + 1..]);
    claims.get(path).or_else(|| path.match_indices('.').find_map(below))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn role(claim: &str, viewers: &str, claims: &Value) -> Option<Role> {
        let groups = [
            (Role::Administrator, r"root, cn=sre\,ou=groups"),
            (Role::Operator, "ops,42,"),
            (Role::Viewer, viewers),
        ];
        let map = RoleMap {
            claim: claim.to_owned(),
            groups: groups.map(|(role, list)| (role, list.parse().unwrap())),
        };
        map.highest_role(&map.groups_in(claims).unwrap_or_default())
    }

    #[test]
    fn each_shape_of_claim_gives_the_highest_role() {
        let cases = [
            ("groups", json!({"groups": ["staff", "root", "ops"]}), Some(Role::Administrator)),
            ("groups", json!({"groups": ["cn=sre,ou=groups"]}), Some(Role::Administrator)),
            ("groups", json!({"groups": "ops"}), Some(Role::Operator)),
            ("groups", json!({"groups": [42]}), Some(Role::Operator)),
            ("groups", json!({"groups": {"staff": {}}}), Some(Role::Viewer)),
            ("realm.roles", json!({"realm": {"roles": ["ops"]}}), Some(Role::Operator)),
            (
                "https://example.org/groups",
                json!({"https://example.org/groups": ["ops"]}),
                Some(Role::Operator),
            ),
            ("access.a.b.roles", json!({"access": {"a.b": {"roles": ["ops"]}}}), Some(Role::Operator)),
            ("groups", json!({"groups": ["Root", "ou=groups", "", "*"]}), None),
            ("groups", json!({"groups": "staff,root"}), None),
            ("groups", json!({"groups": null, "roles": ["root"]}), None),
        ];
        for (claim, claims, expected) in cases {
            assert_eq!(role(claim, "staff", &claims), expected, "{claims}");
        }
        assert_eq!(role("groups", "*", &json!({})), Some(Role::Viewer));
    }
}
