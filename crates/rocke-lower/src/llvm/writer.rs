//! Appends LLVM instructions to one buffer.

use std::fmt::{Arguments, Write};

use indexmap::IndexMap;

use super::syntax::{Elem, Operand, Repr, Ty, i32_const, list};

#[derive(Default)]
pub(super) struct Writer {
    pub body: String,
    pub globals: String,
    /// By the intrinsic's name.
    pub declarations: IndexMap<String, String>,
    /// The metadata node that locates the next instructions.
    pub location: Option<u32>,
    /// The basic block that is being written.
    pub block: u32,
    /// Whether accesses to LDS must be marked as independent of direct copies.
    pub has_direct_copies: bool,
    blocks: u32,
    registers: u32,
    allocations: u32,
}

impl Writer {
    pub fn fresh(&mut self, ty: Ty) -> Operand {
        self.registers += 1;
        Operand { ty, repr: Repr::Register(self.registers - 1) }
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
        match self.location {
            Some(node) => writeln!(self.body, "  {text}, !dbg !{node}"),
            None => writeln!(self.body, "  {text}"),
        }
        .unwrap();
    }

    pub fn value(&mut self, ty: Ty, text: Arguments<'_>) -> Operand {
        let result = self.fresh(ty);
        self.line(format_args!("{result} = {text}"));
        result
    }

    pub fn lds(&mut self, bytes: u64, align: u64) -> Operand {
        let global = Operand { ty: Ty::LDS, repr: Repr::Lds(self.allocations) };
        self.allocations += 1;
        // LLVM reads an array of no bytes as dynamic LDS.
        let bytes = bytes.max(1);
        writeln!(self.globals, "{global} = internal addrspace(3) global [{bytes} x i8] undef, align {align}")
            .unwrap();
        global
    }

    pub fn binary(&mut self, op: &str, a: Operand, b: Operand) -> Operand {
        self.value(a.ty, format_args!("{op} {a:#}, {b}"))
    }

    pub fn compare(&mut self, op: Arguments<'_>, a: Operand, b: Operand) -> Operand {
        self.value(a.ty.with(Elem::Int(1)), format_args!("{op} {a:#}, {b}"))
    }

    pub fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Operand {
        self.value(a.ty, format_args!("select {condition:#}, {a:#}, {b:#}"))
    }

    pub fn cast(&mut self, op: &str, value: Operand, to: Ty) -> Operand {
        if value.ty == to { value } else { self.value(to, format_args!("{op} {value:#} to {to}")) }
    }

    /// Calls the intrinsic `llvm.<name>`.
    pub fn call(&mut self, ty: Ty, name: &str, args: &[Operand]) -> Operand {
        self.declare(format_args!("{ty}"), name, args);
        self.value(ty, format_args!("call {ty} @llvm.{name}({})", list(args.iter())))
    }

    pub fn call_void(&mut self, name: &str, args: &[Operand]) {
        self.declare(format_args!("void"), name, args);
        self.line(format_args!("call void @llvm.{name}({})", list(args.iter())));
    }

    /// Calls an intrinsic that is overloaded on its first operand's type, which is also its result's.
    pub fn overloaded(&mut self, name: &str, args: &[Operand]) -> Operand {
        self.call(args[0].ty, &format!("{name}.{}", args[0].ty.mangled()), args)
    }

    pub fn declare(&mut self, result: Arguments<'_>, name: &str, args: &[Operand]) {
        if !self.declarations.contains_key(name) {
            let declaration =
                format!("declare {result} @llvm.{name}({})\n", list(args.iter().map(|arg| arg.ty)));
            self.declarations.insert(name.to_owned(), declaration);
        }
    }

    /// The elements of `a` followed by `b`, at these positions.
    pub fn shuffle(&mut self, a: Operand, b: Operand, picks: impl Iterator<Item = u32> + Clone) -> Operand {
        let len = picks.clone().count() as u32;
        let mask = list(picks.map(|pick| i32_const(pick.into())));
        self.value(Ty { len, ..a.ty }, format_args!("shufflevector {a:#}, {b:#}, <{len} x i32> <{mask}>"))
    }

    pub fn slice(&mut self, vector: Operand, start: u32, len: u32) -> Operand {
        match len {
            _ if len == vector.ty.len => vector,
            1 => self.value(Ty::one(vector.ty.elem), format_args!("extractelement {vector:#}, i32 {start}")),
            _ => self.shuffle(vector, Operand::poison(vector.ty), start..start + len),
        }
    }

    pub fn concat(&mut self, pieces: &[Operand]) -> Operand {
        let ty = Ty { elem: pieces[0].ty.elem, len: pieces.iter().map(|piece| piece.ty.len).sum() };
        match *pieces {
            [only] => only,
            [a, b] if a.ty == b.ty && a.ty.len > 1 => self.shuffle(a, b, 0..ty.len),
            _ => {
                let elements =
                    pieces.iter().flat_map(|&piece| (0..piece.ty.len).map(move |index| (piece, index)));
                elements.enumerate().fold(Operand::poison(ty), |vector, (position, (piece, index))| {
                    let element = self.slice(piece, index, 1);
                    self.value(ty, format_args!("insertelement {vector:#}, {element:#}, i32 {position}"))
                })
            }
        }
    }
}
