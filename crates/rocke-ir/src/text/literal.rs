//! Constants as text. Hexadecimal always means the bits themselves.

use std::fmt;

use rocke_arch::Scalar;

pub(super) fn write(f: &mut fmt::Formatter<'_>, elem: Scalar, bits: u64) -> fmt::Result {
    let value = elem.decode(bits);
    match elem {
        Scalar::Bool => write!(f, "{}", bits != 0),
        _ if elem.is_int() => write!(f, "{}", elem.sign_extend(bits)),
        _ if value.is_nan() => write!(f, "{bits:#x}"),
        Scalar::F64 => write!(f, "{value:?}"),
        _ => write!(f, "{:?}", value as f32),
    }
}

pub(super) fn parse(text: &str, elem: Scalar) -> Option<u64> {
    if text.starts_with("0x") {
        return unsigned(text).filter(|&bits| elem.truncate(bits) == bits);
    }
    match elem {
        Scalar::Bool => text.parse::<bool>().ok().map(u64::from),
        Scalar::F32 => text.parse::<f32>().ok().map(|value| value.to_bits().into()),
        _ if elem.is_float() => text.parse().ok().map(|value| elem.encode(value)),
        _ => {
            // Integers have no sign of their own, so both readings of the bits are accepted.
            let range = -(1i128 << (elem.bits() - 1))..1i128 << elem.bits();
            text.parse()
                .ok()
                .filter(|value| range.contains(value))
                .map(|value: i128| elem.truncate(value as u64))
        }
    }
}

pub(super) fn unsigned(text: &str) -> Option<u64> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()
}

/// The characters that text holds only after a backslash, and the letters that stand for them there.
const ESCAPES: [(char, char); 5] = [
    ('"', '"'),
    ('\\', '\\'),
    ('\n', 'n'),
    ('\r', 'r'),
    ('\t', 't'),
];

pub(super) fn write_text(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str("\"")?;
    text.chars().try_for_each(
        |plain| match ESCAPES.iter().find(|escape| escape.0 == plain) {
            Some((_, letter)) => write!(f, "\\{letter}"),
            None => write!(f, "{plain}"),
        },
    )?;
    f.write_str("\"")
}

/// The bytes from after an opening quote to after the closing one, which must be on the same line.
pub(super) fn text_len(rest: &str) -> Option<usize> {
    let mut is_escaped = false;
    let end = rest
        .bytes()
        .take_while(|byte| !b"\r\n".contains(byte))
        .position(|byte| {
            let closes = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            closes
        });
    end.map(|end| end + 1)
}

pub(super) fn parse_text(quoted: &str) -> Option<String> {
    let mut text = String::new();
    let mut rest = quoted[1..quoted.len() - 1].chars();
    while let Some(next) = rest.next() {
        let letter = if next == '\\' { rest.next() } else { None };
        text.push(letter.map_or(Some(next), |letter| {
            ESCAPES.iter().find(|e| e.1 == letter).map(|e| e.0)
        })?);
    }
    Some(text)
}
