//! What all operators have in common: named operands, a configuration, a default and candidates.

mod authored;
mod config;
mod dispatcher;
mod footprint;
mod machine;
mod tuning;
mod tuning_key;

use std::fmt;

pub use authored::Authored;
pub use config::{Config, Setting};
pub use dispatcher::{Dispatch, Dispatcher};
pub use footprint::{Contents, Footprint};
pub use machine::Machine;
pub use tuning::Tuning;
pub use tuning_key::{FormulaKind, FormulaSummary, MatrixSummary, TensorSummary, TuningKey};

use crate::error::Result;
use crate::tensor::Facts;

/// Work with its sizes and layouts known, for which there are kernels. Implement this, and use it
/// through [`Operator`].
///
/// ```
/// use rocke_arch::{Scalar, validate_arch};
/// use rocke_ir::{Axis, kernel};
/// use rocke_kernels::*;
///
/// /// `y = 2 x`.
/// #[derive(Debug)]
/// struct Double {
///     len: u32,
/// }
///
/// config! {
///     /// How `Double` is launched.
///     struct DoubleConfig {
///         /// The threads of a workgroup.
///         threads: u32,
///     }
/// }
///
/// impl OperatorDef for Double {
///     type Config = DoubleConfig;
///
///     fn operands(&self) -> Vec<Footprint> {
///         let footprint = |name, id| Footprint::new(name, id, Scalar::F32, self.len.into());
///         vec![footprint("x", Arg::Input(0)), footprint("y", Arg::Output(0))]
///     }
///
///     fn problem(&self) -> String {
///         format!("double {}", self.len)
///     }
///
///     fn configs(&self, _: Machine) -> Vec<DoubleConfig> {
///         [64, 256, 1024].map(|threads| DoubleConfig { threads: Some(threads) }).into()
///     }
///
///     fn launch(&self, config: &DoubleConfig, out: &mut Dispatcher) -> Result<(), ProblemError> {
///         let threads = config.threads.unwrap_or(256).max(1);
///         let double = kernel!("double", threads, |k, x: *const f32, y: *mut f32, len: i32| {
///             let i = k.global_id(Axis::X);
///             k.when(i.lt(len), || y.store(i, x.load(i) * 2.0));
///         });
///         let args = vec![Arg::Input(0), Arg::Output(0), Arg::I32(self.len as i32)];
///         let grid = [self.len.div_ceil(threads), 1, 1];
///         out.include(&Authored { kernel: double.kernel().clone(), grid, args })
///     }
/// }
///
/// let machine = validate_arch(Some("gfx942"))?.arch().into();
/// let candidates = Double { len: 5000 }.candidates(machine);
/// let tunings = candidates.iter().map(|(tuning, _)| tuning.to_string());
/// assert!(tunings.eq(["default", "threads=64", "threads=1024"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait OperatorDef: fmt::Debug + Send + Sync {
    /// The choices that can be made for it. The default leaves them all to
    /// [`launch`](Self::launch).
    type Config: Config;

    /// The tensors that its launches name.
    fn operands(&self) -> Vec<Footprint>;

    /// Its name, and whatever decides which configuration is best, such as `cumsum [8, 4096]`.
    /// Tuning files find their entries by this text.
    fn problem(&self) -> String;

    /// What chooses among a tuning file's entries for one problem.
    fn details(&self) -> Vec<String> {
        self.operands().iter().map(Footprint::detail).collect()
    }

    /// The configurations that are worth timing beside the default. Some may turn out not to fit.
    fn configs(&self, machine: Machine) -> Vec<Self::Config>;

    /// Chooses its kernels, and adds their launches to `out`.
    fn launch(&self, config: &Self::Config, out: &mut Dispatcher) -> Result;

    /// The operators to which it hands its configuration, which is then a [`Tuning`]. Their
    /// settings are its own.
    fn members(&self) -> Vec<&dyn Operator> {
        Vec::new()
    }

    /// The default's choices that others should follow, to share its kernel in a
    /// [`HorizontalFusion`](crate::HorizontalFusion).
    fn shared_config(&self, _machine: Machine) -> Option<Self::Config> {
        None
    }
}

/// Any [`OperatorDef`], with its configuration as a [`Tuning`].
///
/// Dispatching chooses kernels, and builds none of the library's.
pub trait Operator: fmt::Debug + Send + Sync {
    /// Adds its launches to `out`. Settings that it does not have are passed over.
    fn dispatch_into(&self, tuning: &Tuning, out: &mut Dispatcher) -> Result;

    /// The names that a [`Tuning`] for it may have.
    fn setting_names(&self) -> Vec<&'static str>;

    /// Refuses a setting that it lacks or cannot read. One that passes may still not suit it.
    fn check_tuning(&self, tuning: &Tuning) -> Result;

    /// The tensors that its launches name.
    fn footprints(&self) -> Vec<Footprint>;

    /// What a tuning result for it holds for.
    fn tuning_key(&self) -> TuningKey;

    /// [`OperatorDef::configs`].
    fn tunings(&self, machine: Machine) -> Vec<Tuning>;

    /// [`OperatorDef::shared_config`].
    fn shared_tuning(&self, machine: Machine) -> Option<Tuning>;

    /// The launches that suit it best.
    fn dispatch(&self, machine: Machine) -> Result<Dispatch> {
        self.dispatch_tuned(machine, &Tuning::default())
    }

    /// The same, with some of the choices made by the caller. A setting that it lacks is an error.
    fn dispatch_tuned(&self, machine: Machine, tuning: &Tuning) -> Result<Dispatch> {
        if !tuning.is_default() {
            self.check_tuning(tuning)?;
        }
        Dispatcher::run(machine, Facts::Known, |out| self.dispatch_into(tuning, out))
    }

    /// The general kernels, which also serve work that differs in its sizes, strides and alignment.
    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch> {
        Dispatcher::run(machine, Facts::Erased, |out| {
            self.dispatch_into(&Tuning::default(), out)
        })
    }

    /// The configurations that fit the machine and differ in their launches. The default comes
    /// first. For one of its [`tunings`](Self::tunings) that does not fit,
    /// [`dispatch_tuned`](Self::dispatch_tuned) gives the reason.
    fn candidates(&self, machine: Machine) -> Vec<(Tuning, Dispatch)> {
        let mut found: Vec<(Tuning, Dispatch)> = Vec::new();
        for tuning in [Tuning::default()].into_iter().chain(self.tunings(machine)) {
            if let Ok(dispatch) = self.dispatch_tuned(machine, &tuning)
                && found.iter().all(|(_, known)| *known != dispatch)
            {
                found.push((tuning, dispatch));
            }
        }
        found
    }
}

impl<T: OperatorDef> Operator for T {
    fn dispatch_into(&self, tuning: &Tuning, out: &mut Dispatcher) -> Result {
        self.launch(&T::Config::from_tuning(tuning)?, out)
    }

    fn setting_names(&self) -> Vec<&'static str> {
        let inherited = self.members().into_iter().flat_map(Operator::setting_names);
        T::Config::NAMES.iter().copied().chain(inherited).collect()
    }

    fn check_tuning(&self, tuning: &Tuning) -> Result {
        tuning.check_names(&self.setting_names(), "this operator")?;
        T::Config::from_tuning(tuning)?;
        self.members()
            .into_iter()
            .try_for_each(|member| member.check_tuning(&tuning.for_operator(member)))
    }

    fn footprints(&self) -> Vec<Footprint> {
        self.operands()
    }

    fn tuning_key(&self) -> TuningKey {
        TuningKey::new(self.problem(), self.details())
    }

    fn tunings(&self, machine: Machine) -> Vec<Tuning> {
        self.configs(machine)
            .iter()
            .map(Config::to_tuning)
            .collect()
    }

    fn shared_tuning(&self, machine: Machine) -> Option<Tuning> {
        self.shared_config(machine).as_ref().map(Config::to_tuning)
    }
}

impl Dispatcher {
    /// Adds the launches of another operator, with its default configuration.
    pub fn include(&mut self, operator: &dyn Operator) -> Result {
        operator.dispatch_into(&Tuning::default(), self)
    }
}
