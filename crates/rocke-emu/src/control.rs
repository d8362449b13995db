//! Decodes branches, barriers, waits, cache control and hints.

use crate::checks::waits::Counter;
use crate::decode::{Decoded, Decoder, Kind};
use crate::memory::access::cache_policy;
use crate::registers::{EXEC, Registers, SCC, VCC};

#[derive(Clone, Copy)]
pub(crate) enum Control {
    Nop {
        wait_states: u32,
    },
    /// The most operations that may stay in flight on each [`Counter`].
    Wait([u8; 4]),
    /// `target` is the instruction at `address`, if one starts there.
    Branch {
        condition: Option<Condition>,
        address: u64,
        target: Option<u32>,
    },
    /// Goes to the address in a register pair, and may leave the return address in another.
    Jump {
        to: u8,
        link: Option<u8>,
        next: u64,
    },
    Barrier {
        signal: bool,
        wait: bool,
    },
    /// Invalidates caches. At agent scope, that acquires.
    Invalidate {
        agent: bool,
    },
    WriteBack {
        agent: bool,
    },
    End,
    Trap {
        id: u16,
    },
    EndOfCode,
}

/// Whether a register is zero, or is not.
#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub register: u8,
    nonzero: bool,
}

impl Condition {
    #[inline]
    pub fn holds(self, registers: &Registers) -> bool {
        let value = if self.register == SCC {
            registers.get(SCC).into()
        } else {
            registers.mask(self.register)
        };
        (value != 0) == self.nonzero
    }
}

/// Instructions that change only timing.
const HINTS: &[&str] = &[
    "s_clause",
    "s_delay_alu",
    "s_wait_alu",
    "s_waitcnt_depctr",
    "s_wait_expcnt",
    "s_waitcnt_expcnt",
    "s_wait_samplecnt",
    "s_wait_bvhcnt",
    "s_setprio",
    "s_sleep",
    "s_wakeup",
    "s_set_inst_prefetch_distance",
    "s_inst_prefetch",
    "s_prefetch_inst",
    "s_prefetch_inst_pc_rel",
    "s_prefetch_data",
    "s_icache_inv",
    "s_dcache_inv",
    "s_dcache_inv_vol",
    "s_dcache_wb",
    "s_version",
];

impl Control {
    pub fn decode(decoder: &mut Decoder, next: u64) -> Decoded<Option<(Self, Kind)>> {
        let mnemonic = decoder.line.mnemonic;
        let nop = Self::Nop { wait_states: 1 };
        Ok(Some(match mnemonic {
            _ if HINTS.contains(&mnemonic) => {
                decoder.line.discard();
                (nop, Kind::Wait)
            }
            "s_nop" => (
                Self::Nop {
                    wait_states: (decoder.line.immediate()? & 15) as u32 + 1,
                },
                Kind::Wait,
            ),
            "v_nop" => (nop, Kind::Vector),
            "s_sendmsg" if decoder.line.take("sendmsg") == Some("MSG_DEALLOC_VGPRS") => {
                (nop, Kind::Wait)
            }
            "s_endpgm" => (Self::End, Kind::Branch),
            "s_code_end" => (Self::EndOfCode, Kind::Branch),
            "s_trap" => (
                Self::Trap {
                    id: decoder.line.immediate()? as u16,
                },
                Kind::Branch,
            ),
            "s_setpc_b64" | "s_swappc_b64" => {
                let link = (mnemonic == "s_swappc_b64")
                    .then(|| decoder.scalar_out())
                    .transpose()?;
                (
                    Self::Jump {
                        link: link.map(|link| link.0),
                        to: decoder.scalar_in()?,
                        next,
                    },
                    Kind::Branch,
                )
            }
            "s_barrier" => (
                Self::Barrier {
                    signal: true,
                    wait: true,
                },
                Kind::Barrier,
            ),
            "s_barrier_signal" | "s_barrier_wait" => {
                if decoder.line.immediate()? as i16 != -1 {
                    return Err("a named barrier".into());
                }
                let signal = mnemonic == "s_barrier_signal";
                (
                    Self::Barrier {
                        signal,
                        wait: !signal,
                    },
                    Kind::Barrier,
                )
            }
            "buffer_wbinvl1" | "buffer_wbinvl1_vol" | "buffer_gl1_inv" => {
                (Self::Invalidate { agent: true }, Kind::VectorMemory)
            }
            "buffer_invl2" | "buffer_gl0_inv" => {
                (Self::Invalidate { agent: false }, Kind::VectorMemory)
            }
            "buffer_inv" | "global_inv" => (
                Self::Invalidate {
                    agent: cache_policy(decoder).0,
                },
                Kind::VectorMemory,
            ),
            "buffer_wbl2" | "global_wb" => (
                Self::WriteBack {
                    agent: cache_policy(decoder).0,
                },
                Kind::VectorMemory,
            ),
            _ => match (branch(decoder, next)?, wait(decoder)?) {
                (Some(branch), _) => (branch, Kind::Branch),
                (_, Some(limits)) => (Self::Wait(limits), Kind::Wait),
                _ => return Ok(None),
            },
        }))
    }
}

fn branch(decoder: &mut Decoder, next: u64) -> Decoded<Option<Control>> {
    let test = |register, nonzero| Some(Condition { register, nonzero });
    let condition = match decoder.line.mnemonic {
        "s_branch" => None,
        "s_cbranch_scc0" => test(SCC, false),
        "s_cbranch_scc1" => test(SCC, true),
        "s_cbranch_vccz" => test(VCC, false),
        "s_cbranch_vccnz" => test(VCC, true),
        "s_cbranch_execz" => test(EXEC, false),
        "s_cbranch_execnz" => test(EXEC, true),
        _ => return Ok(None),
    };
    if let Some(Condition { register, .. }) = condition {
        decoder.implicit_in(register, decoder.mask_words());
    }
    let address = next.wrapping_add_signed(4 * i64::from(decoder.line.immediate()? as i16));
    Ok(Some(Control::Branch {
        condition,
        address,
        target: None,
    }))
}

fn wait(decoder: &mut Decoder) -> Decoded<Option<[u8; 4]>> {
    use Counter::{Lds, Load, Scalar, Store};
    let line = &mut decoder.line;
    let mut limits = [u8::MAX; 4];
    let mut limit = |counters: &[Counter], most: i64| {
        counters
            .iter()
            .for_each(|&counter| limits[counter as usize] = most as u8 & 63);
    };
    let mnemonic = line.mnemonic;
    match mnemonic {
        "s_waitcnt" => {
            line.take("expcnt");
            line.number("vmcnt")?.inspect(|&most| limit(&[Load], most));
            line.number("lgkmcnt")?
                .inspect(|&most| limit(&[Lds, Scalar], most));
        }
        "s_waitcnt_vscnt" if line.absent() => limit(&[Store], line.immediate()?),
        "s_waitcnt_vmcnt" if line.absent() => limit(&[Load], line.immediate()?),
        "s_waitcnt_lgkmcnt" if line.absent() => limit(&[Lds, Scalar], line.immediate()?),
        "s_wait_loadcnt" => limit(&[Load], line.immediate()?),
        "s_wait_storecnt" => limit(&[Store], line.immediate()?),
        "s_wait_dscnt" => limit(&[Lds], line.immediate()?),
        "s_wait_kmcnt" => limit(&[Scalar], line.immediate()?),
        "s_wait_loadcnt_dscnt" | "s_wait_storecnt_dscnt" => {
            let both = line.immediate()?;
            limit(
                &[if mnemonic.contains("load") {
                    Load
                } else {
                    Store
                }],
                both >> 8,
            );
            limit(&[Lds], both);
        }
        "s_wait_idle" => limit(&Counter::ALL, 0),
        _ => return Ok(None),
    }
    Ok(Some(limits))
}
