//! Looking a JSON text over before it is parsed.
//!
//! Three bytes, `{},`, can parse into a hundred times as many, so a limit on length alone does not bound memory.

use std::borrow::Cow;

/// How deep lists and objects may be nested.
const DEPTH: usize = 32;
/// How many lists and objects a text may have.
pub const CONTAINERS: usize = 1 << 16;
/// How many items and fields they may have between them.
pub const VALUES: usize = 1 << 19;

/// Why a text or a report will never be accepted, as a sentence.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unacceptable(pub String);

/// A text that is safe to parse. It may still not be JSON.
#[derive(Debug)]
pub struct Screened<'a> {
    text: Cow<'a, str>,
    containers: usize,
    values: usize,
    strings: usize,
}

impl<'a> Screened<'a> {
    /// An empty text stands for `{}`. U+FFFD takes the place of each NUL, which PostgreSQL cannot store.
    pub fn new(bytes: &'a [u8], longest_list: usize) -> Result<Self, Unacceptable> {
        let text =
            str::from_utf8(bytes).map_err(|error| Unacceptable(format!("The body is not JSON: {error}.")))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let text = if text.trim_ascii().is_empty() { "{}" } else { text };
        let mut screened = Self { text: text.into(), containers: 0, values: 0, strings: 0 };
        let nuls = screened.count(longest_list)?;
        at_most("lists and objects", screened.containers, CONTAINERS)?;
        at_most("values", screened.values, VALUES)?;
        if !nuls.is_empty() {
            let mut bytes = text.as_bytes().to_vec();
            nuls.into_iter().for_each(|at| bytes[at..at + 4].copy_from_slice(b"fffd"));
            screened.text = String::from_utf8(bytes).expect("ASCII has replaced ASCII").into();
        }
        Ok(screened)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// A generous estimate of the bytes that the text and what it parses into take together.
    pub fn footprint(&self) -> usize {
        2 * self.text.len() + 32 * (self.values + self.strings) + 384 * self.containers
    }

    /// Gives the places of the digits of each escaped NUL.
    fn count(&mut self, longest_list: usize) -> Result<Vec<usize>, Unacceptable> {
        let bytes = self.text.as_bytes();
        let mut nuls = Vec::new();
        // The commas so far in the innermost list or object, and in those around it.
        let (mut commas, mut outer, mut depth) = (0, [0; DEPTH], 0);
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            commas += usize::from(byte == b',');
            match byte {
                b'"' => {
                    self.strings += 1;
                    at = end_of_string(bytes, at, &mut nuls);
                }
                b'[' | b'{' => {
                    at_most("levels of nesting", depth + 1, DEPTH)?;
                    outer[depth] = std::mem::take(&mut commas);
                    depth += 1;
                    self.containers += 1;
                }
                b']' | b'}' if depth > 0 => {
                    at_most("items in one list or object", commas + 1, longest_list)?;
                    self.values += commas + 1;
                    depth -= 1;
                    commas = outer[depth];
                }
                _ => {}
            }
        }
        // A parser builds all that comes before the place where a text breaks off.
        self.values += commas + outer[..depth].iter().sum::<usize>();
        Ok(nuls)
    }
}

fn end_of_string(bytes: &[u8], mut at: usize, nuls: &mut Vec<usize>) -> usize {
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => break,
            b'\\' => {
                nuls.extend(bytes[at..].starts_with(b"u0000").then_some(at + 1));
                at += 1;
            }
            _ => {}
        }
    }
    at
}

fn at_most(what: &str, found: usize, limit: usize) -> Result<(), Unacceptable> {
    match found <= limit {
        true => Ok(()),
        false => Err(Unacceptable(format!("The body has {found} {what}, and the limit is {limit}."))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str, longest_list: usize) -> Option<String> {
        Screened::new(text.as_bytes(), longest_list).err().map(|refusal| refusal.0)
    }

    #[test]
    fn only_a_real_nul_is_replaced() {
        let json = Screened::new(br#"["a\u0000b", "c\\u0000", "\\\u0000"]"#, 3).unwrap();
        let texts: Vec<String> = serde_json::from_str(json.text()).unwrap();
        assert_eq!(texts, ["a\u{fffd}b", r"c\u0000", "\\\u{fffd}"]);
    }

    #[test]
    fn each_limit_may_be_reached_and_not_passed() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let list = |item, count| format!("[{}]", vec![item; count].join(","));
        for (at_limit, past_it, words) in [
            (nested(DEPTH), nested(DEPTH + 1), "33 levels"),
            (list("{}", CONTAINERS - 1), list("{}", CONTAINERS), "65537 lists"),
            (list("0", VALUES), list("0", VALUES + 1), "524289 values"),
        ] {
            assert_eq!(refusal(&at_limit, usize::MAX), None);
            assert!(refusal(&past_it, usize::MAX).unwrap().contains(words));
        }
        assert_eq!(refusal(r#"[[1,2],{"a,b":"[,\",,","c":[3,4]}]"#, 2), None);
        assert!(refusal("[1,[2],3]", 2).unwrap().contains("3 items"));
    }

    #[test]
    fn a_text_that_breaks_off_is_counted_as_far_as_it_goes() {
        let half = "0,".repeat(VALUES / 2 + 1);
        assert!(refusal(&format!("[{half}[{half}"), usize::MAX).unwrap().contains("values"));
    }
}
