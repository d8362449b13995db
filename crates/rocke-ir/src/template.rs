//! Text with places in braces, as inline assembly, `print` and `assert` have.

/// Part of such a text.
pub(crate) enum Piece<'a> {
    Text(&'a str),
    /// What stands between a pair of braces.
    Place(&'a str),
}

/// Splits `text` at its places. `{{` and `}}` are braces. `what` names the text in an error.
pub(crate) fn split<'a>(text: &'a str, what: &str) -> Result<Vec<Piece<'a>>, String> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some(at) = rest.find(['{', '}']) {
        let (brace, after) = rest[at..].split_at(1);
        if let Some(after) = after.strip_prefix(brace) {
            pieces.push(Piece::Text(&rest[..=at]));
            rest = after;
        } else if let ("{", Some((place, after))) = (brace, after.split_once('}')) {
            pieces.extend([Piece::Text(&rest[..at]), Piece::Place(place)]);
            rest = after;
        } else {
            return Err(format!(
                "a brace in this {what} has no partner: write `{{{{` or `}}}}` for one"
            ));
        }
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}
