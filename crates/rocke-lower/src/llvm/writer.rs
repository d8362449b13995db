//! Appends LLVM instructions to one buffer.

use std::fmt::{Arguments, Write};

use super::syntax::{Elem, Operand, Repr, Ty, list, pieces};

/// Like [`Writer::value`], from pieces.
macro_rules! value {
    ($writer:ident, $ty:expr, $($piece:expr),+) => {{
        let result = $writer.fresh($ty);
        pieces!(&mut $writer.body, "  ", result, " = ", $($piece),+).unwrap();
        $writer.end_line();
        result
    }};
}

#[derive(Default)]
pub(super) struct Writer {
    pub body: String,
    pub globals: String,
    pub declarations: String,
    /// The metadata node that locates the next instructions.
    pub location: Option<u32>,
    /// The basic block that is being written.
    pub block: u32,
    /// Whether accesses to LDS must be marked as independent of direct copies.
    pub has_direct_copies: bool,
    /// Whether pairs of fp8 are widened only from the high half of a word. For the low half, ROCm 6.4
    /// takes gfx12's short encoding, which misreads v128 and above.
    pub widens_high_fp8_only: bool,
    /// The names of the intrinsics in `declarations`, which are few.
    declared: Vec<String>,
    blocks: u32,
    registers: u32,
    allocations: u32,
}

impl Writer {
    pub fn fresh(&mut self, ty: Ty) -> Operand {
        self.registers += 1;
        Operand {
            ty,
            repr: Repr::Register(self.registers - 1),
        }
    }

    pub fn fresh_block(&mut self) -> u32 {
        self.blocks += 1;
        self.blocks
    }

    pub fn start_block(&mut self, block: u32) {
        self.block = block;
        writeln!(self.body, "b{block}:").unwrap();
    }

    pub fn line(&mut self, text: Arguments<'_>) {
        write!(self.body, "  {text}").unwrap();
        self.end_line();
    }

    pub fn value(&mut self, ty: Ty, text: Arguments<'_>) -> Operand {
        value!(self, ty, text)
    }

    fn end_line(&mut self) {
        if let Some(node) = self.location {
            write!(self.body, ", !dbg !{node}").unwrap();
        }
        self.body.push('\n');
    }

    pub fn lds(&mut self, bytes: u64, align: u64) -> Operand {
        let global = Operand {
            ty: Ty::LDS,
            repr: Repr::Lds(self.allocations),
        };
        self.allocations += 1;
        // LLVM reads an array of no bytes as dynamic LDS.
        let bytes = bytes.max(1);
        writeln!(
            self.globals,
            "{global} = internal addrspace(3) global [{bytes} x i8] undef, align {align}"
        )
        .unwrap();
        global
    }

    pub fn binary(&mut self, op: &str, a: Operand, b: Operand) -> Operand {
        value!(self, a.ty, op, " ", a.ty, " ", a, ", ", b)
    }

    pub fn compare(&mut self, op: Arguments<'_>, a: Operand, b: Operand) -> Operand {
        value!(
            self,
            a.ty.with(Elem::Int(1)),
            op,
            " ",
            a.ty,
            " ",
            a,
            ", ",
            b
        )
    }

    pub fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Operand {
        value!(self, a.ty, "select ", &[condition, a, b][..])
    }

    pub fn cast(&mut self, op: &str, value: Operand, to: Ty) -> Operand {
        match (op, value.repr) {
            _ if value.ty == to => value,
            ("zext", Repr::Constant(bits)) if to.elem_bits() <= 64 => Operand::constant(to, bits),
            _ => value!(self, to, op, " ", value.ty, " ", value, " to ", to),
        }
    }

    /// Calls the intrinsic `llvm.<name>`.
    pub fn call(&mut self, ty: Ty, name: &str, args: &[Operand]) -> Operand {
        self.declare(format_args!("{ty}"), name, args);
        value!(self, ty, "call ", ty, " @llvm.", name, "(", args, ")")
    }

    pub fn call_void(&mut self, name: &str, args: &[Operand]) {
        self.declare(format_args!("void"), name, args);
        pieces!(&mut self.body, "  call void @llvm.", name, "(", args, ")").unwrap();
        self.end_line();
    }

    /// Calls an intrinsic that is overloaded on its first operand's type, which is also its result's.
    pub fn overloaded(&mut self, name: &str, args: &[Operand]) -> Operand {
        self.call(
            args[0].ty,
            &format!("{name}.{}", args[0].ty.mangled()),
            args,
        )
    }

    pub fn declare(&mut self, result: Arguments<'_>, name: &str, args: &[Operand]) {
        if !self.declared.iter().any(|known| known == name) {
            let params = list(args.iter().map(|arg| arg.ty));
            writeln!(self.declarations, "declare {result} @llvm.{name}({params})").unwrap();
            self.declared.push(name.to_owned());
        }
    }

    /// The elements of `a` followed by `b`, at these positions.
    pub fn shuffle(
        &mut self,
        a: Operand,
        b: Operand,
        picks: impl Iterator<Item = u32> + Clone,
    ) -> Operand {
        let len = picks.clone().count() as u32;
        let result = self.fresh(Ty { len, ..a.ty });
        pieces!(
            &mut self.body,
            "  ",
            result,
            " = shufflevector ",
            &[a, b][..],
            ", <",
            len,
            " x i32> "
        )
        .unwrap();
        for (index, pick) in picks.enumerate() {
            pieces!(
                &mut self.body,
                if index == 0 { "<i32 " } else { ", i32 " },
                pick
            )
            .unwrap();
        }
        self.body.push('>');
        self.end_line();
        result
    }

    pub fn slice(&mut self, vector: Operand, start: u32, len: u32) -> Operand {
        match len {
            _ if len == vector.ty.len => vector,
            1 => value!(
                self,
                Ty::one(vector.ty.elem),
                "extractelement ",
                &[vector][..],
                ", i32 ",
                start
            ),
            _ => self.shuffle(vector, Operand::poison(vector.ty), start..start + len),
        }
    }

    pub fn concat(&mut self, pieces: &[Operand]) -> Operand {
        let ty = Ty {
            elem: pieces[0].ty.elem,
            len: pieces.iter().map(|piece| piece.ty.len).sum(),
        };
        match *pieces {
            [only] => only,
            [a, b] if a.ty == b.ty && a.ty.len > 1 => self.shuffle(a, b, 0..ty.len),
            _ => {
                let elements = pieces
                    .iter()
                    .flat_map(|&piece| (0..piece.ty.len).map(move |index| (piece, index)));
                elements.enumerate().fold(
                    Operand::poison(ty),
                    |vector, (position, (piece, index))| {
                        let element = self.slice(piece, index, 1);
                        value!(
                            self,
                            ty,
                            "insertelement ",
                            &[vector, element][..],
                            ", i32 ",
                            position as u32
                        )
                    },
                )
            }
        }
    }
}
