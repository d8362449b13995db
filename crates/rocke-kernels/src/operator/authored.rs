//! A caller's own kernel, as an operator.

use std::sync::Arc;

use rocke_arch::Arch;
use rocke_ir::Kernel;

use super::{Dispatcher, Footprint, Machine, OperatorDef};
use crate::error::Result;
use crate::kernel::{Arg, KernelDef, Launch, Spec};

/// One launch of a caller's own kernel. To tune one, include it in an [`OperatorDef`].
#[derive(Clone, Debug)]
pub struct Authored {
    /// The kernel.
    pub kernel: Arc<Kernel>,
    /// Workgroups along each axis. With none, nothing is launched.
    pub grid: [u32; 3],
    /// One for each of its parameters.
    pub args: Vec<Arg>,
}

impl Authored {
    /// A launch of a [`KernelDef`], whose grid is a count of `workgroups`.
    pub fn declared<K: KernelDef>(
        arch: Arch,
        kernel: K,
        args: &K::Args,
        workgroups: u64,
    ) -> Authored {
        let Launch { spec, grid, args } = Launch::new(arch, kernel, args, workgroups);
        Authored {
            kernel: spec.build().into(),
            grid,
            args,
        }
    }
}

impl OperatorDef for Authored {
    type Config = ();

    /// It does not know how large they are.
    fn operands(&self) -> Vec<Footprint> {
        Vec::new()
    }

    fn problem(&self) -> String {
        format!("{} {:?}", self.kernel.signature().name, self.grid)
    }

    fn configs(&self, _: Machine) -> Vec<()> {
        Vec::new()
    }

    fn launch(&self, (): &(), out: &mut Dispatcher) -> Result {
        if !self.grid.contains(&0) {
            let spec = Spec::authored(out.machine.arch, self.kernel.clone())?;
            out.push(Launch {
                spec,
                grid: self.grid,
                args: self.args.clone(),
            });
        }
        Ok(())
    }
}
