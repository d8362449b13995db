//! LLVM in this process, where rocKE itself would run it in a worker.

use std::ffi::CString;
use std::path::Path;
use std::ptr;

use libloading::Library;
use rocke_sys::llvm::{self, Api};

/// A code generator for one processor, with the options that rocKE gives its own. It is never unloaded.
pub struct InProcess {
    library: &'static Library,
    api: Api,
    machine: llvm::TargetMachine,
}

impl InProcess {
    /// Loads the `libLLVM` at `path`.
    pub fn load(path: &Path, processor: &str) -> anyhow::Result<Self> {
        let (triple, processor) = (c"amdgcn-amd-amdhsa".as_ptr(), CString::new(processor)?);
        // SAFETY: the library is an LLVM and is never unloaded. The calls follow its C API.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            let api = Api::start(|name| rocke_sys::address(library, name))?;
            api.set_options(rocke_sys::protocol::LEAN_OPTIONS)?;
            let mut target = llvm::Target::default();
            assert_eq!(
                (api.LLVMGetTargetFromTriple)(triple, &mut target, ptr::null_mut()),
                0
            );
            let (level, reloc, model) = (
                llvm::CODEGEN_LEVEL_AGGRESSIVE,
                llvm::RELOC_PIC,
                llvm::CODE_MODEL_DEFAULT,
            );
            let machine = (api.LLVMCreateTargetMachine)(
                target,
                triple,
                processor.as_ptr(),
                c"".as_ptr(),
                level,
                reloc,
                model,
            );
            Ok(Self {
                library,
                api,
                machine,
            })
        }
    }

    /// Compiles valid IR, and gives the size of the object.
    pub fn compile(&self, ir: &str) -> usize {
        let (api, (mut module, mut object, mut message)) = (&self.api, Default::default());
        // SAFETY: the parser takes over the buffer, and the context owns the module.
        unsafe {
            let context = (api.LLVMContextCreate)();
            let text = (api.LLVMCreateMemoryBufferWithMemoryRangeCopy)(
                ir.as_ptr().cast(),
                ir.len(),
                c"".as_ptr(),
            );
            assert_eq!(
                (api.LLVMParseIRInContext)(context, text, &mut module, &mut message),
                0
            );
            let emit = api.LLVMTargetMachineEmitToMemoryBuffer;
            assert_eq!(
                emit(
                    self.machine,
                    module,
                    llvm::OBJECT_FILE,
                    &mut message,
                    &mut object
                ),
                0
            );
            let size = (api.LLVMGetBufferSize)(object);
            (api.LLVMDisposeMemoryBuffer)(object);
            (api.LLVMContextDispose)(context);
            size
        }
    }

    /// Compiles once more, and has LLVM write the time of each pass to standard error.
    ///
    /// It does that only as it shuts down, and mixes up the passes of several compiles.
    pub fn time_passes(self, ir: &str) -> anyhow::Result<()> {
        // SAFETY: `LLVMShutdown` has this signature, and nothing uses LLVM after it.
        unsafe {
            self.api.set_options("-time-passes")?;
            self.compile(ir);
            self.library
                .get::<unsafe extern "C" fn()>(b"LLVMShutdown")?();
        }
        Ok(())
    }
}
