//! Lends the emulator a compiler's disassembler.

use std::error::Error;

use rocke_emu::{Disassembled, Disassembler};
use rocke_sys::protocol::{Job, Request};

use super::Compiler;
use crate::Library;

impl Disassembler for Compiler {
    fn disassemble(
        &self,
        processor: &str,
        features: &str,
        code: &[u8],
    ) -> Result<Vec<Disassembled>, Box<dyn Error + Send + Sync>> {
        // The emulator holds off forks while it decodes, and this may wait for a worker.
        rocke_arch::host::fork::allowing(|| {
            // LLVM comes first here, because comgr cannot be given features.
            let mut compilers = self.settings()?.compilers.to_vec();
            compilers.sort_by_key(|&kind| kind != Library::Llvm);
            let backend = self.first_that_knows(processor, &compilers)?;
            let mut target = processor.to_owned();
            if backend.kind() == Library::Llvm {
                let features = features
                    .split(',')
                    .filter_map(|feature| feature.split_at_checked(1));
                target.extend(features.flat_map(|(sign, name)| [":", name, sign]));
            }
            let listing = String::from_utf8(
                backend
                    .run(&Request::new(Job::Disassemble, &target, code))?
                    .bytes,
            )?;
            let instruction = |line: &str| {
                let (size, text) = line.split_once(' ').unwrap_or((line, ""));
                Ok(Disassembled {
                    size: size.parse()?,
                    text: text.into(),
                })
            };
            listing.lines().map(instruction).collect()
        })
    }
}
