//! Making a host's text harmless and short enough.

const ELLIPSIS: char = '…';

/// Appends a character, given the one that follows it.
pub type Escape = fn(char, Option<char>, &mut String);

/// Escapes `text` and cuts it to `limit` bytes, which are never fewer than a service's characters.
///
/// No escape is cut in half. Control characters other than line breaks become spaces, and so do those
/// that reorder text.
pub fn fit(text: &str, limit: usize, escape: Escape) -> String {
    let (mut fitted, mut cut) = (String::new(), 0);
    let mut characters = text.trim().chars().peekable();
    while let Some(character) = characters.next() {
        let is_hidden = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            || (character.is_control() && character != '\n');
        escape(if is_hidden { ' ' } else { character }, characters.peek().copied(), &mut fitted);
        if fitted.len() > limit {
            fitted.truncate(cut);
            fitted.push(ELLIPSIS);
            break;
        }
        if fitted.len() + ELLIPSIS.len_utf8() <= limit {
            cut = fitted.len();
        }
    }
    fitted
}

pub fn verbatim(character: char, _: Option<char>, text: &mut String) {
    text.push(character);
}

/// For text that goes on to a chat that we do not know: look-alikes replace what starts a mention or a link.
pub fn defused(character: char, next: Option<char>, text: &mut String) {
    match (character, next) {
        ('@', _) => text.push('＠'),
        ('<', _) => text.push('‹'),
        (']', Some('(')) => text.push_str("] "),
        _ => text.push(character),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_is_too_long_is_cut_and_never_inside_an_escape() {
        assert_eq!(fit("abcdef", 6, verbatim), "abcdef");
        assert_eq!(fit("abcdefg", 6, verbatim), "abc…");
        assert_eq!(fit("a](b)cdef", 5, defused), "a…");
        assert_eq!(fit("a\0b\u{202e}c\nd", 20, verbatim), "a b c\nd");
    }

    proptest! {
        #[test]
        fn any_text_fits(text in any::<String>(), limit in 3..40_usize) {
            prop_assert!(fit(&text, limit, defused).len() <= limit);
        }
    }
}
