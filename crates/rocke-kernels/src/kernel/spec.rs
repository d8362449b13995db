//! A kernel that is known by its specialisation key, and built only when no cache has its code.

use std::any::type_name;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rocke_arch::{Arch, Signature};
use rocke_ir::{Builder, Kernel, Val};

use super::{KernelDef, Workgroup, declare};
use crate::error::Result;

/// Everything that decides a kernel's code. Its `Display` text tells it from every other, and its
/// `Debug` text says what it assumes.
#[derive(Clone)]
pub struct Spec {
    arch: Arch,
    digest: u128,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Library(Arc<dyn Buildable>),
    Authored(Arc<Kernel>),
}

/// A [`KernelDef`], whatever its types.
pub(crate) trait Buildable: fmt::Debug + Send + Sync {
    fn symbol(&self) -> String;

    /// A builder with its name and its workgroup's size.
    fn builder(&self, arch: Arch) -> Builder;

    fn signature(&self, arch: Arch) -> Signature;

    /// Writes it into `k`: as the whole kernel, or as a `part` of one.
    fn write<'k>(&self, k: &'k Builder, arch: Arch, part: Option<Part<'_, 'k>>);
}

/// What a kernel gets when it shares a launch.
pub(crate) struct Part<'a, 'k> {
    /// In the order of its signature.
    pub params: &'a [Val<'k>],
    pub first_workgroup: Val<'k>,
}

impl<K: KernelDef> Buildable for K {
    fn symbol(&self) -> String {
        self.name()
    }

    fn builder(&self, arch: Arch) -> Builder {
        let k = Builder::new(&self.name(), [self.threads(arch), 1, 1]);
        k.set_arch(arch);
        k
    }

    fn signature(&self, arch: Arch) -> Signature {
        let k = self.builder(arch);
        declare::params(self, &k, None);
        k.finish().signature().clone()
    }

    fn write<'k>(&self, k: &'k Builder, arch: Arch, part: Option<Part<'_, 'k>>) {
        let params = declare::params(self, k, part.as_ref().map(|part| part.params));
        let first = part.map(|part| part.first_workgroup);
        self.build(
            Workgroup {
                k,
                arch,
                index_type: self.index_type(),
                first,
            },
            &params,
        );
    }
}

/// Keeps what is hashed, so that a cryptographic hash can take it in one piece.
#[derive(Default)]
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.digest() as u64
    }
}

impl Bytes {
    fn digest(&self) -> u128 {
        let hash = blake3::hash(&self.0);
        u128::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes"))
    }
}

fn digest(key: impl Hash) -> u128 {
    let mut bytes = Bytes::default();
    key.hash(&mut bytes);
    bytes.digest()
}

impl Spec {
    pub(super) fn new<K: KernelDef>(arch: Arch, kernel: K) -> Spec {
        let digest = digest((arch.name(), type_name::<K>(), &kernel));
        Spec {
            arch,
            digest,
            source: Source::Library(Arc::new(kernel)),
        }
    }

    /// A caller's own kernel, which must be valid on `arch`. It is known by its IR.
    pub fn authored(arch: Arch, kernel: Arc<Kernel>) -> Result<Spec> {
        // Only a valid kernel's text says all there is to say about it.
        let verified =
            rocke_ir::verify(Kernel::clone(&kernel), arch).map_err(|error| error.to_string())?;
        let digest = digest((arch.name(), verified.kernel().to_string()));
        Ok(Spec {
            arch,
            digest,
            source: Source::Authored(kernel),
        })
    }

    /// The kernel, if it is a caller's own.
    pub fn authored_kernel(&self) -> Option<&Kernel> {
        if let Source::Authored(kernel) = &self.source {
            Some(kernel)
        } else {
            None
        }
    }

    /// The kernel, if it is the library's.
    pub(crate) fn library_kernel(&self) -> Option<&dyn Buildable> {
        if let Source::Library(kernel) = &self.source {
            Some(&**kernel)
        } else {
            None
        }
    }

    /// The architecture that it is built for.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The kernel's symbol, such as `gemm_f16_128x128x64`. Different specs can share one.
    pub fn name(&self) -> String {
        match &self.source {
            Source::Library(kernel) => kernel.symbol(),
            Source::Authored(kernel) => kernel.signature().name.clone(),
        }
    }

    /// The signature of the kernel, without building its body.
    pub fn signature(&self) -> Signature {
        match &self.source {
            Source::Library(kernel) => kernel.signature(self.arch),
            Source::Authored(kernel) => kernel.signature().clone(),
        }
    }

    /// The kernel.
    pub fn build(&self) -> Kernel {
        match &self.source {
            Source::Library(kernel) => {
                let k = kernel.builder(self.arch);
                kernel.write(&k, self.arch, None);
                k.finish()
            }
            Source::Authored(kernel) => Kernel::clone(kernel),
        }
    }
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Spec {}

impl Hash for Spec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:032x}", self.arch, self.name(), self.digest)
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Library(kernel) => write!(f, "{} {kernel:?}", self.arch),
            Source::Authored(_) => fmt::Display::fmt(self, f),
        }
    }
}
