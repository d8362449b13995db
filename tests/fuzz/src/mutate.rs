//! Edits to text that tend to leave it valid, since changing single bytes seldom gets past a parser.

use fastrand::Rng;

const NUMBERS: &str = "0 0 1 1 2 3 4 5 7 8 16 31 32 63 64 65 256 4096 65536 2147483647 4294967296 140737488355328 \
                       9223372036854775807 -1 -1 -2 -3 -2147483648 -9223372036854775807 0.0 1e38 nan inf";

/// One edit to `text`, with words and lines from itself or from `other`.
pub fn edit(text: &str, other: &str, rng: &mut Rng) -> Option<String> {
    let donor = if rng.bool() { text } else { other };
    let (place, own) = rng.choice(words(text))?;
    let (line, rest) = text.split_at(text[..place].rfind('\n').map_or(0, |end| end + 1));
    let with = |new: &str| Some([&text[..place], new, &text[place + own.len()..]].concat());
    match rng.u8(..8) {
        0 | 1 if own.starts_with(|first: char| first.is_ascii_digit()) => {
            with(rng.choice(Vec::from_iter(NUMBERS.split(' ')))?)
        }
        2 => Some(format!(
            "{line}{}\n{rest}",
            rng.choice(Vec::from_iter(donor.lines()))?
        )),
        3 => with(rng.choice(bracketed(donor))?),
        4 => {
            let (call, new) = (rng.choice(bracketed(text))?, rng.choice(bracketed(donor))?);
            let inner = rng.choice(words(new))?;
            Some(text.replacen(
                call,
                &[&new[..inner.0], call, &new[inner.0 + inner.1.len()..]].concat(),
                1,
            ))
        }
        // Words between like punctuation have like roles.
        _ => {
            let role = |text: &str, at: usize, word: &str| {
                (
                    text[..at]
                        .trim_end()
                        .chars()
                        .last()
                        .filter(char::is_ascii_punctuation),
                    text[at + word.len()..].starts_with('('),
                )
            };
            let mut alike = words(donor);
            alike.retain(|&(at, word)| role(donor, at, word) == role(text, place, own));
            with(rng.choice(alike)?.1)
        }
    }
}

/// Each name and number, with its place.
fn words(text: &str) -> Vec<(usize, &str)> {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    words
        .map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
        .collect()
}

/// Each word that brackets follow, with those: a call or a subscript.
fn bracketed(text: &str) -> Vec<&str> {
    let whole = |(start, word): (usize, &str)| {
        let (open, mut depth) = (start + word.len(), 0);
        let close = text[open..].bytes().position(|byte| {
            depth += i32::from(b"([".contains(&byte)) - i32::from(b")]".contains(&byte));
            depth <= 0
        });
        close
            .filter(|&close| close > 0)
            .map(|close| &text[start..=open + close])
    };
    words(text).into_iter().filter_map(whole).collect()
}
