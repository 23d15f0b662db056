//! Which page is at which address, and the section of the sidebar that it belongs to.

use gpuward_protocol::api::Fleet;
use percent_encoding::percent_decode_str;

use self::Route::{Item, Page};
use super::*;
use crate::ui::tags::Tone;

/// In the sidebar's order. A section's link leads to its first route.
pub const SECTIONS: &[Section] = &[
    Section::new("Fleet", &[Page("/", fleet::page)]),
    Section::new(
        "Incidents",
        &[
            Page("/incidents", incidents::page),
            Item("/incidents/", incident::page),
            Page("/silences", silences::page),
        ],
    )
    .badged(incidents::badge),
    Section::new("Hosts", &[Page("/hosts", tables::hosts::page), Item("/hosts/", host::page)]),
    Section::new("GPUs", &[Page("/gpus", tables::gpus::page), Item("/gpus/", gpu::page)]),
    Section::new("Jobs", &[Page("/jobs", job::list::page), Item("/jobs/", job::page)]),
    Section::new("Errors", &[Page("/errors", errors::page)]),
    Section::new(
        "Repairs",
        &[
            Page("/repairs", repairs::page),
            Item("/repairs/", repairs::repair::page),
            Item("/rollouts/", repairs::rollout::page),
            Item("/acceptances/", repairs::acceptance::page),
        ],
    ),
    Section::new("Usage", &[Page("/usage", usage::page)]),
    Section::new("Versions", &[Page("/versions", versions::page)]),
    Section::new("Kubernetes", &[Page("/kubernetes", kubernetes::page)]),
    Section::new("Explain", &[Page("/explain", explain::page)]),
    Section::new("Settings", &[Page("/settings", settings::page)]).badged(settings::badge),
];

enum Route {
    Page(&'static str, fn() -> AnyView),
    /// A prefix and one more segment, which the page is given decoded.
    Item(&'static str, fn(String) -> AnyView),
}

/// How many things in a section wait for a person.
type Badge = fn(&Fleet) -> (i64, Tone);

pub struct Section {
    pub label: &'static str,
    pub badge: Option<Badge>,
    routes: &'static [Route],
}

impl Section {
    const fn new(label: &'static str, routes: &'static [Route]) -> Self {
        Self { label, badge: None, routes }
    }

    const fn badged(self, badge: Badge) -> Self {
        Self { badge: Some(badge), ..self }
    }

    pub fn href(&self) -> &'static str {
        let (Page(path, _) | Item(path, _)) = self.routes[0];
        path
    }

    pub fn holds(&self, path: &str) -> bool {
        self.routes.iter().any(|route| route.argument(path).is_some())
    }
}

impl Route {
    /// Null if `path` is not this route's, and empty for a plain page.
    fn argument(&self, path: &str) -> Option<String> {
        let path = path.trim_end_matches('/');
        match *self {
            Page(own, _) => (own.trim_end_matches('/') == path).then(String::new),
            Item(prefix, _) => {
                let segment = path.strip_prefix(prefix).filter(|segment| !segment.contains('/'))?;
                Some(percent_decode_str(segment).decode_utf8_lossy().into_owned())
            }
        }
    }
}

/// The first route that matches wins.
pub fn page(path: &str) -> AnyView {
    let mut routes = SECTIONS.iter().flat_map(|section| section.routes);
    match routes.find_map(|route| Some((route, route.argument(path)?))) {
        Some((Page(_, page), _)) => page(),
        Some((Item(_, page), id)) => page(id),
        None => not_found(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::url;

    #[test]
    fn any_name_comes_back_from_its_address() {
        let name = "../a b%2F?é";
        assert_eq!(Item("/hosts/", host::page).argument(&url::host(name)).as_deref(), Some(name));
    }

    #[test]
    fn a_path_belongs_to_one_section_at_most() {
        let sections =
            |path| SECTIONS.iter().filter(|it| it.holds(path)).map(|it| it.label).collect::<String>();
        let paths = ["/", "/hosts/", "/hosts/a", "/hosts/a/b/c", "/hostsx"];
        assert_eq!(paths.map(sections), ["Fleet", "Hosts", "Hosts", "", ""]);
    }
}
