//! The one service that the emulator asks of its host.

/// One instruction, as LLVM's disassembler reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disassembled {
    /// Its length in bytes.
    pub size: u32,
    /// LLVM's text, such as `v_add_f32_e32 v0, v1, v2`. Surrounding white space is ignored.
    pub text: String,
}

/// Turns machine code into LLVM's assembly text.
pub trait Disassembler {
    /// Disassembles all of `code` for a processor (`gfx1201`) and an LLVM feature string (`+real-true16`).
    ///
    /// The sizes add up to `code.len()`: a word that is no instruction is an entry of four bytes with no
    /// text. Branch targets stay numbers.
    fn disassemble(
        &self,
        processor: &str,
        features: &str,
        code: &[u8],
    ) -> Result<Vec<Disassembled>, Box<dyn std::error::Error + Send + Sync>>;
}
