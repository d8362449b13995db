//! `s_load`.

use super::Port;
use super::access::{cache_policy, size_in_bytes};
use super::word::Word;
use crate::alu::value::Ty;
use crate::checks::global_races::Reach;
use crate::checks::unwritten::Origin;
use crate::checks::waits::Counter;
use crate::decode::{Decoded, Decoder, UNKNOWN};
use crate::fault::{Space, Step};
use crate::registers::{Registers, Uniform};
use crate::wave::Wave;
use crate::workgroup::Shared;

pub(crate) struct ScalarLoad {
    result: u8,
    base: u8,
    register_offset: Uniform,
    offset: i64,
    bytes: u32,
    signed: bool,
    coherent: bool,
}

impl ScalarLoad {
    pub fn decode(decoder: &mut Decoder) -> Decoded<Option<Self>> {
        let Some(size) = decoder.line.mnemonic.strip_prefix("s_load_") else {
            return Ok(None);
        };
        let bytes = size_in_bytes(size)
            .filter(|bytes| (1..=64).contains(bytes))
            .ok_or(UNKNOWN)?;
        let (result, base) = (decoder.scalar_out()?.0, decoder.scalar_in()?);
        let (register_offset, offset) = match decoder.uniform_in(Ty::U32)? {
            Uniform::Constant(offset) => (Uniform::Constant(0), offset as i64),
            register => (register, 0),
        };
        let offset = offset + decoder.line.number("offset")?.unwrap_or(0);
        let (signed, coherent) = (size.starts_with('i'), cache_policy(decoder).0);
        Ok(Some(Self {
            result,
            base,
            register_offset,
            offset,
            bytes,
            signed,
            coherent,
        }))
    }

    fn address(&self, registers: &Registers) -> u64 {
        let offset = self.offset + i64::from(self.register_offset.read(registers) as u32);
        registers.pair(self.base).wrapping_add_signed(offset) & !(u64::from(self.bytes.min(4)) - 1)
    }

    pub fn execute(&self, wave: &mut Wave, shared: &mut Shared) -> Step {
        let dispatch = shared.dispatch;
        let address = self.address(&wave.registers);
        if let Some(twin) = wave
            .twin
            .as_ref()
            .filter(|twin| self.address(&twin.registers) != address)
        {
            return Err(twin.blame("address", &dispatch.program[wave.pc]));
        }
        // LLVM widens a scalar load up to its alignment. What lies past the allocation reads as unwritten.
        let room = dispatch.global.room(address).min(self.bytes.into()) as u32;
        let is_widened = room > 0 && address.is_multiple_of(self.bytes.next_power_of_two().into());
        let bytes = if is_widened { room } else { self.bytes };

        let reach = if self.coherent {
            Reach::Coherent
        } else {
            Reach::Plain
        };
        let mut port = dispatch
            .global
            .port(shared.agent.as_mut().map(|agent| agent.access(wave, reach)));
        port.admit(0, address, bytes)?;
        let mut origin = None;
        for at in 0..self.bytes.div_ceil(4) {
            let address = address + u64::from(4 * at);
            let word = if 4 * at < bytes {
                port.load(address, self.bytes.min(4))?
            } else {
                Word::UNWRITTEN
            };
            let word = word.extend(self.bytes.min(4), self.signed);
            if word.unknown_bits() != 0 && dispatch.options.checks {
                origin.get_or_insert(Origin {
                    load: wave.pc,
                    space: Space::Global,
                    address,
                });
                wave.fork();
            }
            let index = self.result.wrapping_add(at as u8);
            wave.registers.set(index, word.value());
            if let Some(twin) = &mut wave.twin {
                twin.registers.set(index, word.twin());
            }
        }
        if self.coherent {
            shared.observe(wave.index);
        }
        wave.put_in_flight(dispatch, Counter::Scalar, origin);
        Ok(())
    }
}
