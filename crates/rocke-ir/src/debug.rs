//! `print` and `assert`, which run only in the emulator's rehearsal of a launch.

use rocke_arch::{Message, MessagePiece, Notation, Scalar};

use crate::template::{self, Piece};
use crate::{Builder, Inst, Kernel, Opcode, Type, Val, Value};

/// Debugging on the emulator. Neither adds anything to the code that runs on a GPU.
impl Builder {
    /// Prints a line for each active thread, with one of `values` in each place of `format`.
    ///
    /// | Place | Shows |
    /// |---|---|
    /// | `{}` | A signed integer, a float or a truth value |
    /// | `{:u}` | An unsigned integer |
    /// | `{:x}` | The bits, in hexadecimal |
    /// | `{:.3}` | A float with three decimals |
    ///
    /// A vector shows as `[1, 2]`, and `{{` and `}}` are braces.
    #[track_caller]
    pub fn print(&self, format: &str, values: &[Val<'_>]) {
        self.effect(Opcode::Print, &[self.intern(format)], values);
    }

    /// Fails the launch with `message` if `condition` is false in an active thread.
    #[track_caller]
    pub fn assert(&self, condition: Val<'_>, message: &str) {
        self.assert_with(condition, message, &[]);
    }

    /// Like [`assert`](Self::assert), with values in the message as for [`print`](Self::print).
    #[track_caller]
    pub fn assert_with<'k>(&self, condition: Val<'k>, format: &str, values: &[Val<'k>]) {
        let args = [&[condition], values].concat();
        self.effect(Opcode::Assert, &[self.intern(format)], &args);
    }
}

/// The operands of a `print` or an `assert` that go into its message.
pub(crate) fn shown_values(inst: &Inst) -> &[Value] {
    &inst.args[usize::from(inst.op == Opcode::Assert)..]
}

/// The message of a well-typed `print` or `assert`, or what is wrong with its format.
pub(crate) fn message_of(kernel: &Kernel, inst: &Inst) -> Result<Message, String> {
    let pieces = template::split(kernel.symbol(inst.imms[0]), "format")?;
    let values = shown_values(inst);
    let places = pieces
        .iter()
        .filter(|piece| matches!(piece, Piece::Place(_)))
        .count();
    if places != values.len() {
        let count = values.len();
        let noun = if count == 1 { "value" } else { "values" };
        return Err(format!(
            "this format has {places} `{{}}`, but is given {count} {noun}: it needs one for each"
        ));
    }
    let mut types = values.iter().map(|&value| kernel.ty(value));
    let pieces = pieces.into_iter().map(|piece| match piece {
        Piece::Text(text) => Ok(MessagePiece::Text(text.to_owned())),
        Piece::Place(place) => {
            let ty = types.next().expect("they were counted");
            Ok(MessagePiece::Value {
                elem: ty.elem(),
                len: ty.count(),
                notation: notation(place, ty)?,
            })
        }
    });
    pieces.collect::<Result<_, _>>().map(Message)
}

fn notation(place: &str, ty: Type) -> Result<Notation, String> {
    let decimals = place
        .strip_prefix(":.")
        .and_then(|count| count.parse().ok());
    match (place, decimals) {
        ("", _) => Ok(Notation::Plain),
        (":x", _) => Ok(Notation::Hex),
        (":u", _) if ty.holds(Scalar::is_int) => Ok(Notation::Unsigned),
        (_, Some(count)) if ty.holds(Scalar::is_float) => Ok(Notation::Decimals(count)),
        _ => Err(format!(
            "`{{{place:.20}}}` cannot show this {ty}: write `{{}}`, `{{:x}}` for its bits, \
             `{{:u}}` for an unsigned integer or `{{:.3}}` for a float"
        )),
    }
}
