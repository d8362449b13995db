//! Kernel to text.

use std::fmt::{self, Display, Formatter};

use cranelift_entity::SecondaryMap;
use rocke_arch::{Param, ParamKind};

use super::{ACCESS_WORDS, FORMAT_VERSION, literal};
use crate::{ImmKind, Inst, Kernel, Opcode, Region, Value};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "rir {FORMAT_VERSION}\n\nkernel {}(", self.signature.name)?;
        self.signature
            .params
            .iter()
            .try_for_each(|param| write_param(f, param))?;
        let [x, y, z] = self.signature.block;
        write!(f, ") block({x}, {y}, {z})")?;
        if let Some(waves) = self.min_waves_per_simd {
            write!(f, " occupancy({waves})")?;
        }
        Printer::new(self).block(f, &self.body, 0)?;
        writeln!(f)
    }
}

fn write_param(f: &mut Formatter<'_>, param: &Param) -> fmt::Result {
    write!(f, "    %{}: ", param.name)?;
    match param.kind {
        ParamKind::Pointer {
            elem,
            access,
            align,
        } => {
            let (access, _) = ACCESS_WORDS
                .iter()
                .find(|(_, known)| *known == access)
                .expect("all are listed");
            write!(f, "ptr({elem}) {access} align({align})")?;
        }
        ParamKind::Scalar {
            ty,
            multiple_of,
            bounds,
        } => {
            write!(f, "{ty}")?;
            if multiple_of != 1 {
                write!(f, " multiple_of({multiple_of})")?;
            }
            if let Some((least, most)) = bounds {
                write!(f, " bounds({least}, {most})")?;
            }
        }
    }
    writeln!(f, ",")
}

#[derive(Clone, Copy, Default)]
enum Name<'a> {
    #[default]
    Undefined,
    Param(&'a str),
    Number(u32),
}

/// Numbers values in the order of the text, so that the text does not depend on how the kernel was made.
pub(crate) struct Printer<'a> {
    kernel: &'a Kernel,
    names: SecondaryMap<Value, Name<'a>>,
}

fn separated<T>(
    items: &[T],
    write: impl Fn(&mut Formatter<'_>, usize, &T) -> fmt::Result,
) -> impl Display {
    fmt::from_fn(move |f| {
        items.iter().enumerate().try_for_each(|(index, item)| {
            f.write_str(if index == 0 { "" } else { ", " })?;
            write(f, index, item)
        })
    })
}

impl<'a> Printer<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let mut names = SecondaryMap::new();
        for (&value, param) in kernel.body.params.iter().zip(&kernel.signature.params) {
            names[value] = Name::Param(&param.name);
        }
        let defined = kernel.walk().flat_map(|inst| {
            inst.results
                .iter()
                .chain(inst.regions.iter().flat_map(|region| &region.params))
        });
        defined
            .zip(0..)
            .for_each(|(&value, number)| names[value] = Name::Number(number));
        Printer { kernel, names }
    }

    fn values(&self, values: &[Value], typed: bool) -> impl Display {
        separated(values, move |f, _, &value| {
            match self.names[value] {
                Name::Undefined => f.write_str("%?"),
                Name::Param(name) => write!(f, "%{name}"),
                Name::Number(number) => write!(f, "%{number}"),
            }?;
            if typed {
                write!(f, ": {}", self.kernel.ty(value))
            } else {
                Ok(())
            }
        })
    }

    /// An instruction without its regions. It copes with invalid ones, for the verifier's sake.
    pub fn head(&self, inst: &Inst) -> impl Display {
        let info = inst.op.info();
        let imms = separated(&inst.imms, move |f, index, &imm| {
            match (info.imms.get(index), inst.results.first()) {
                (Some(ImmKind::Literal), Some(&result)) => {
                    literal::write(f, self.kernel.ty(result).elem(), imm)
                }
                (Some(ImmKind::Word(words)), _) if imm < words.len() as u64 => {
                    f.write_str(words[imm as usize])
                }
                (Some(ImmKind::Symbol), _) => f.write_str(self.kernel.symbol(imm)),
                (Some(ImmKind::Text), _) => literal::write_text(f, self.kernel.symbol(imm)),
                _ => write!(f, "{imm}"),
            }
        });
        fmt::from_fn(move |f| {
            if !inst.results.is_empty() {
                write!(f, "{} = ", self.values(&inst.results, true))?;
            }
            f.write_str(info.name)?;
            if !inst.imms.is_empty() {
                write!(f, "[{imms}]")?;
            }
            if inst.args.is_empty() {
                Ok(())
            } else {
                write!(f, " {}", self.values(&inst.args, false))
            }
        })
    }

    fn block(&self, f: &mut Formatter<'_>, region: &Region, indent: usize) -> fmt::Result {
        let inner = indent + 4;
        writeln!(f, " {{")?;
        for inst in self.kernel.insts(region) {
            write!(f, "{:inner$}{}", "", self.head(inst))?;
            for (index, nested) in inst.regions.iter().enumerate() {
                if inst.op == Opcode::If
                    && index == 1
                    && nested.insts.is_empty()
                    && nested.yields.is_empty()
                {
                    continue;
                }
                f.write_str(if index == 0 { "" } else { " else" })?;
                if !nested.params.is_empty() {
                    write!(f, " ({})", self.values(&nested.params, true))?;
                }
                self.block(f, nested, inner)?;
            }
            writeln!(f)?;
        }
        if !region.yields.is_empty() {
            writeln!(
                f,
                "{:inner$}yield {}",
                "",
                self.values(&region.yields, false)
            )?;
        }
        write!(f, "{:indent$}}}", "")
    }
}
