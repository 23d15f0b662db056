//! Holds the protocol to what has been released. `wire/` has a listing for each release: add one, and edit none.

use std::collections::BTreeSet;

use serde_json::Value;
use utoipa::ToSchema;

use super::limits::*;
use super::*;
use crate::api::Problem;

const RELEASES: [&str; 1] = [include_str!("../../wire/0.1.txt")];

/// A line for each constant, each field and each word of an enum. A `?` marks a field that may be left out.
fn listing() -> BTreeSet<String> {
    macro_rules! constants {
        ($($name:ident)+) => { BTreeSet::from([$(format!("{} is {:?}", stringify!($name), $name)),+]) };
    }
    let mut lines = constants! {
        ENROL_PATH REPORT_PATH ACTIONS_PATH UPGRADE_PATH CHECKSUM_HEADER REPORT_INTERVAL ACTION_POLL REPORT_BYTES
        EVENTS_PER_REPORT FRAMES_PER_REPORT SLOTS_PER_HOST INSTANCES_PER_GPU VALUES_PER_SAMPLE PROCESSES_PER_GPU
        MPS_DAEMONS SERVERS_PER_MPS_DAEMON FINDINGS_PER_JOB LABELS_PER_HOST LIST_ITEMS NAME_BYTES TEXT_BYTES SECRET_CHARS
    };
    let roots = [
        list::<Enrolment>,
        list::<Enrolled>,
        list::<Report>,
        list::<Receipt>,
        list::<ActionPoll>,
        list::<Action>,
        list::<Problem>,
    ];
    roots.iter().for_each(|list| list(&mut lines));
    lines
}

fn list<T: ToSchema>(lines: &mut BTreeSet<String>) {
    let mut schemas = vec![(T::name().into_owned(), T::schema())];
    T::schemas(&mut schemas);
    for (name, schema) in schemas {
        list_parts(&name, &serde_json::to_value(schema).unwrap(), lines);
    }
}

fn list_parts(owner: &str, schema: &Value, lines: &mut BTreeSet<String>) {
    if let Some(words) = schema["enum"].as_array() {
        lines.extend(words.iter().map(|word| format!("{owner} = {}", word.as_str().unwrap())));
    } else if let Some(variants) = schema["oneOf"].as_array() {
        for variant in variants {
            let tag = items(&variant["allOf"])
                .chain([variant])
                .find_map(|part| part.pointer("/properties/kind/enum/0"));
            let name = tag.unwrap_or(&variant["required"][0]).as_str().unwrap();
            list_parts(&format!("{owner}::{name}"), variant, lines);
        }
    } else if let Some(parts) = schema["allOf"].as_array() {
        parts.iter().for_each(|part| list_parts(owner, part, lines));
    } else if let Some(fields) = schema["properties"].as_object() {
        for (name, field) in fields {
            let mark = if items(&schema["required"]).any(|required| required == name) { "" } else { "?" };
            lines.insert(format!("{owner}.{name}{mark} is {}", shape(field)));
        }
    } else {
        lines.insert(format!("{owner} is {}", shape(schema)));
    }
}

fn shape(schema: &Value) -> String {
    let nested = ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key));
    let words = ["$ref", "type", "format", "enum"]
        .into_iter()
        .flat_map(|key| items(&schema[key]).chain([&schema[key]]));
    let words = words
        .filter_map(Value::as_str)
        .map(|word| word.trim_start_matches("#/components/schemas/").to_owned());
    let unsigned = (schema["minimum"] == 0).then(|| "unsigned".to_owned());
    let inner = nested.chain(items(&schema["oneOf"])).map(shape);
    words.chain(unsigned).chain(inner).collect::<Vec<_>>().join(" ")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What a released agent could stumble over.
fn breaches<'a>(released: &'a str, now: &'a BTreeSet<String>) -> Vec<&'a str> {
    let owner = |line: &'a str| line.split([' ', '.']).next();
    let is_new_demand = |&line: &&'a str| {
        let is_required =
            line.split(' ').next().is_some_and(|name| name.contains('.') && !name.ends_with('?'));
        is_required
            && !released.lines().any(|old| old == line)
            && released.lines().any(|old| owner(old) == owner(line))
    };
    let gone = released.lines().filter(|&line| !now.contains(line));
    gone.chain(now.iter().map(String::as_str).filter(is_new_demand)).collect()
}

#[test]
fn nothing_that_was_released_has_changed() {
    for released in RELEASES {
        assert!(released.contains("Report.sequence is"));
        assert_eq!(
            breaches(released, &listing()),
            [""; 0],
            "these have gone, or are new and have no default"
        );
    }
}

#[test]
fn only_an_optional_field_a_word_or_a_type_may_be_added() {
    let now = ["A.b is text", "A.c? is text", "A.d is text", "E = f", "E = g", "H.i is text"]
        .map(String::from)
        .into();
    assert_eq!(breaches("A.a is text\nA.b is text\nE = f", &now), ["A.a is text", "A.d is text"]);
}

#[test]
#[ignore = "prints the listing for a new release"]
fn print_listing() {
    listing().iter().for_each(|line| println!("{line}"));
}
