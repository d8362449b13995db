//! Compiled code, kept in memory and on disk.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rocke_arch::{Flavor, Target, Vendor};

use crate::store::Key;
use crate::sync::{ForkSafe, lock_interruptibly};
use crate::{Artifact, Code, CompileError, Compiler, lock, parallel};

/// Past this many bytes the memory cache starts again, and refills from the disk.
const MEMORY_BYTES: usize = 256 << 20;

/// A [`Compiler`] that builds each kernel once.
///
/// An entry's key is the caller's *specification*, the target and the compiler's identity. The specification is
/// any text that determines the kernel: its IR, or a family's parameters with a hash of the code that builds it.
/// A hit builds nothing and starts no process.
#[derive(Debug)]
pub struct Cache {
    compiler: Compiler,
    uses_disk: bool,
    memory: ForkSafe<Mutex<Memory>>,
}

/// Threads that want the same kernel wait at its lock while the first builds it.
type Slot = Arc<ForkSafe<Mutex<Option<Artifact>>>>;

#[derive(Debug, Default)]
struct Memory {
    slots: HashMap<Target, HashMap<Box<str>, Slot>>,
    bytes: usize,
}

impl Cache {
    /// A cache in memory, and in the cache directory of the compiler's environment.
    pub fn new(compiler: Compiler) -> Self {
        Self {
            compiler,
            uses_disk: true,
            memory: ForkSafe::default(),
        }
    }

    /// A cache that neither reads nor writes code on disk.
    pub fn in_memory(compiler: Compiler) -> Self {
        Self {
            uses_disk: false,
            ..Self::new(compiler)
        }
    }

    /// The compiler that serves misses.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// The code for a specification. Only on a miss, `emit` is called for the text to compile.
    ///
    /// For an AMD target that is LLVM IR, in the flavor passed. For an NVIDIA target it is PTX, which is kept as
    /// it is; no compiler is sought, and the flavor means nothing.
    pub fn get<E: From<CompileError>>(
        &self,
        specification: &str,
        target: Target,
        emit: impl FnOnce(&Flavor) -> Result<String, E>,
    ) -> Result<Artifact, E> {
        let slot = lock(&self.memory).slot(specification, target);
        let mut slot = lock_interruptibly(&slot);
        if let Some(artifact) = &*slot {
            return Ok(artifact.clone());
        }
        let artifact = match target.arch().vendor() {
            Vendor::Amd => self.read_or_compile(specification, target, emit)?,
            Vendor::Nvidia => Artifact::new(
                Code::Ptx(emit(&Flavor::LLVM23)?.into()),
                target,
                "CUDA driver",
            ),
        };
        lock(&self.memory).bytes += artifact.code().bytes().len();
        Ok(slot.insert(artifact).clone())
    }

    /// [`get`](Self::get) for many kernels, on every core. `emit` is also given the index of the one that missed.
    pub fn get_all<E: From<CompileError> + Send>(
        &self,
        kernels: &[(impl AsRef<str> + Sync, Target)],
        emit: impl Fn(usize, &Flavor) -> Result<String, E> + Sync,
    ) -> Vec<Result<Artifact, E>> {
        let is_miss = |(specification, target): &&(_, Target)| {
            !lock(&self.memory).has(AsRef::as_ref(specification), *target)
        };
        let misses = kernels.iter().filter(is_miss).count();
        parallel::map("compiling kernels", kernels.len(), misses, |index| {
            let (specification, target) = &kernels[index];
            self.get(specification.as_ref(), *target, |flavor| {
                emit(index, flavor)
            })
        })
    }

    fn read_or_compile<E: From<CompileError>>(
        &self,
        specification: &str,
        target: Target,
        emit: impl FnOnce(&Flavor) -> Result<String, E>,
    ) -> Result<Artifact, E> {
        let compiler = &self.compiler;
        let compile = || Ok(compiler.compile(&emit(&compiler.flavor(target)?)?, target)?);
        if !self.uses_disk {
            return compile();
        }
        let (identity, store) = (
            compiler.identity(target)?,
            compiler.store().map_err(CompileError::from)?,
        );
        let key = Key::of(&[
            b"code",
            specification.as_bytes(),
            target.to_string().as_bytes(),
            identity.as_bytes(),
        ]);
        if let Some(code) = store
            .get(key)
            .and_then(|bytes| Code::parse(bytes, target).ok())
        {
            return Ok(Artifact::new(
                code,
                target,
                compiler.backend(target)?.name(),
            ));
        }
        let artifact = compile()?;
        store.put(key, artifact.code().bytes());
        Ok(artifact)
    }
}

impl Memory {
    fn has(&self, specification: &str, target: Target) -> bool {
        self.slots
            .get(&target)
            .is_some_and(|slots| slots.contains_key(specification))
    }

    fn slot(&mut self, specification: &str, target: Target) -> Slot {
        if let Some(slot) = self
            .slots
            .get(&target)
            .and_then(|slots| slots.get(specification))
        {
            return slot.clone();
        }
        if self.bytes > MEMORY_BYTES {
            *self = Self::default();
        }
        self.bytes += specification.len();
        self.slots
            .entry(target)
            .or_default()
            .entry(specification.into())
            .or_default()
            .clone()
    }
}
