//! Printing and asserting on tiles. Both act on the emulator, and add nothing to a GPU's code.

use rocke_ir::typed::{Elem, Truth};

use super::RegisterTile;

impl<T: Elem> RegisterTile<'_, T> {
    /// Prints each element once, in lines such as `scores[3, 8] = [0.5, 1.25]`. A line has the
    /// neighbours that one thread holds, from that row and column on.
    #[track_caller]
    pub fn print(&self, name: &str) {
        let _blame = self.k.blame_caller();
        let format = format!("{}[{{}}, {{}}] = {{}}", as_format(name));
        let tile = self.row_major();
        tile.in_first_copy(|| {
            for (at, vector) in tile.vectors() {
                self.k
                    .typed()
                    .print(&format, (at.row(), at.column(), vector));
            }
        });
    }
}

impl<T: Truth> RegisterTile<'_, T> {
    /// Fails the launch with `message` and the element's place, if it is false anywhere.
    #[track_caller]
    pub fn assert(&self, message: &str) {
        let _blame = self.k.blame_caller();
        let format = format!("{}, at [{{}}, {{}}]", as_format(message));
        for (at, vector) in self.vectors() {
            for index in 0..at.len {
                self.k.typed().assert_with(
                    vector.at(index),
                    &format,
                    (at.row(), at.column() + index),
                );
            }
        }
    }
}

/// The format that shows `text` as it is.
fn as_format(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}
