//! A kernel that is known by its description, and built only when no cache has its code.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rocke_arch::{Arch, Param, Signature};
use rocke_ir::{Builder, Kernel, Val};

use crate::{ProblemError, Tuning};

/// How to build one of the library's kernels. Its `Debug` text must say everything that decides the code.
pub(crate) trait Recipe: fmt::Debug + Send + Sync + 'static {
    /// The one list of its parameters.
    fn signature(&self, arch: Arch) -> Signature;
    fn build(&self, arch: Arch, arguments: &Arguments<'_>);
    /// Its tile and stages, if it is a GEMM.
    fn tiling(&self) -> Option<Tuning> {
        None
    }
}

/// A kernel's parameters, inside the kernel.
pub(crate) struct Arguments<'k> {
    pub k: &'k Builder,
    pub values: Vec<(String, Val<'k>)>,
    /// Where it shares a launch with others, the first of its own workgroups along X.
    pub first_workgroup: Option<Val<'k>>,
}

impl<'k> Arguments<'k> {
    /// In the order of the signature.
    pub fn all(&self) -> impl Iterator<Item = Val<'k>> {
        self.values.iter().map(|&(_, value)| value)
    }

    /// The parameter called `name`, if this kernel has one.
    pub fn find(&self, name: &str) -> Option<Val<'k>> {
        self.values
            .iter()
            .find(|(known, _)| known == name)
            .map(|&(_, value)| value)
    }

    pub fn get(&self, name: &str) -> Val<'k> {
        self.find(name)
            .unwrap_or_else(|| panic!("the recipe declares no parameter `{name}`"))
    }
}

/// Everything that decides a kernel's code. Its `Display` text tells it from every other.
#[derive(Clone)]
pub struct Spec {
    arch: Arch,
    text: Arc<str>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Recipe(Arc<dyn Recipe>),
    Authored(Arc<Kernel>),
}

impl Spec {
    pub(crate) fn new(arch: Arch, recipe: impl Recipe) -> Spec {
        Spec {
            arch,
            text: format!("{arch} {recipe:?}").into(),
            source: Source::Recipe(Arc::new(recipe)),
        }
    }

    /// A caller's own kernel, which must be valid on `arch`. It is known by its IR.
    pub fn authored(arch: Arch, kernel: Arc<Kernel>) -> Result<Spec, ProblemError> {
        // Only a valid kernel's text says all there is to say about it.
        let verified =
            rocke_ir::verify(Kernel::clone(&kernel), arch).map_err(|error| error.to_string())?;
        Ok(Spec {
            arch,
            text: format!("{arch} {}", verified.kernel()).into(),
            source: Source::Authored(kernel),
        })
    }

    pub(crate) fn recipe(&self) -> Option<&dyn Recipe> {
        if let Source::Recipe(recipe) = &self.source {
            Some(&**recipe)
        } else {
            None
        }
    }

    /// The kernel, if it is a caller's own.
    pub fn authored_kernel(&self) -> Option<&Kernel> {
        if let Source::Authored(kernel) = &self.source {
            Some(kernel)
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
        self.signature().name
    }

    /// The signature of the kernel, without building it.
    pub fn signature(&self) -> Signature {
        match &self.source {
            Source::Recipe(recipe) => recipe.signature(self.arch),
            Source::Authored(kernel) => kernel.signature().clone(),
        }
    }

    /// The kernel.
    pub fn build(&self) -> Kernel {
        let recipe = match &self.source {
            Source::Recipe(recipe) => recipe,
            Source::Authored(kernel) => return Kernel::clone(kernel),
        };
        let Signature {
            name,
            params,
            block,
            ..
        } = self.signature();
        let k = Builder::new(&name, block);
        let declare = |param: Param| {
            let value = k.param(&param.name, param.kind);
            (param.name, value)
        };
        recipe.build(
            self.arch,
            &Arguments {
                k: &k,
                values: params.into_iter().map(declare).collect(),
                first_workgroup: None,
            },
        );
        k.finish()
    }
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Spec {}

impl Hash for Spec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
