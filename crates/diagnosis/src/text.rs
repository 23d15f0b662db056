//! Small helpers for reading text from hosts and writing text for people.

use gpuward_protocol::PciAddress;
use gpuward_protocol::agent::Process;

/// What follows the first `marker`.
pub fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker).map(|(_, rest)| rest)
}

/// Splits off the leading characters that satisfy `wanted`.
pub fn take_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

/// Splits off a leading decimal number.
pub fn number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = take_while(text, |c| c.is_ascii_digit());
    Some((digits.parse().ok()?, rest))
}

/// A leading dotted version, such as `535.54.03`.
pub fn version(text: &str) -> Option<&str> {
    let version = take_while(text, |c| c.is_ascii_digit() || c == '.').0.trim_end_matches('.');
    (1..=20).contains(&version.len()).then_some(version)
}

/// Every PCI address, in order. A time of day is none, because a domain has at least four digits.
pub fn addresses(text: &str) -> impl Iterator<Item = PciAddress> {
    text.split(|c: char| !c.is_ascii_hexdigit() && c != ':').filter_map(|word| {
        let word = word.trim_matches(':');
        let widths: Vec<_> = word.split(':').take(4).map(str::len).collect();
        matches!(widths[..], [4..=8, 2, 2]).then(|| word.parse().ok())?
    })
}

/// Text from a host as one line of at most `limit` characters.
pub fn excerpt(text: &str, limit: usize) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control() || steers_display(c))
        .filter(|word| !word.is_empty());
    let mut characters = words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    let mut line: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// The byte-order mark, and the characters that make a screen show text in another order.
fn steers_display(c: char) -> bool {
    matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// "a", "a and b" or "a, b and c".
pub fn list(items: &[String]) -> String {
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// "a, b, c and 5 more", naming at most `most`.
pub fn abridged(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(most).collect();
    let rest = items.count();
    shown.extend((rest > 0).then(|| format!("{rest} more")));
    list(&shown)
}

/// Without its full stop.
pub fn first_sentence(text: &str) -> &str {
    text.split(". ").next().unwrap_or(text).trim_end_matches('.')
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// "trainer (pid 412, user svc-train)".
pub fn named(process: &Process) -> String {
    process_name(process.pid, process.name.as_deref(), process.user.as_deref())
}

/// The same from its parts. `health::remedy::pin_holder` reads the pid back out of a job's report.
pub fn process_name(pid: u32, name: Option<&str>, user: Option<&str>) -> String {
    let name = name.map_or_else(|| "a process".to_owned(), |name| excerpt(name, 32));
    let user = user.map(|user| format!(", user {}", excerpt(user, 32))).unwrap_or_default();
    format!("{name} (pid {pid}{user})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_are_taken_for_addresses() {
        let text = "2026-01-15T10:00:00 2026:10:00:00 02:00:00:00:00:01 PCI:0000:3b:00: and 00000000:C4:00.0";
        let found: Vec<_> = addresses(text).map(String::from).collect();
        assert_eq!(found, ["0000:3b:00", "0000:c4:00"]);
    }

    #[test]
    fn a_long_list_counts_what_it_leaves_out() {
        let of = |count: u32| abridged((1..=count).map(|number| number.to_string()), 2);
        assert_eq!([0, 1, 2, 5].map(of), ["", "1", "1 and 2", "1, 2 and 3 more"]);
    }

    #[test]
    fn an_excerpt_is_one_bounded_line() {
        assert_eq!(excerpt(" a\n\tb\0c ", 5), "a b c");
        assert_eq!(excerpt("ééééééé", 4), "ééé…");
    }
}
