//! The emulator's flags.

use std::io::Write;

use anyhow::bail;
use rocke::emu::{Options, Order};
use rocke::runtime::Device;

#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
#[command(next_help_heading = "Emulator")]
pub struct Args {
    /// Count instructions, memory traffic and LDS bank conflicts
    #[arg(long)]
    profile: bool,
    /// Do not look for races, missing waits and unwritten data
    #[arg(long)]
    no_checks: bool,
    /// The wave instructions that one workgroup may run before it is taken never to end
    #[arg(long, value_name = "COUNT")]
    budget: Option<u64>,
    /// Start workgroups in an order drawn from this seed
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    /// Run each workgroup to its end before the next starts
    #[arg(long, conflicts_with = "shuffle")]
    one_at_a_time: bool,
}

impl Args {
    /// Sets the options of an emulated device. A real GPU has none.
    pub fn apply(&self, device: &Device) -> anyhow::Result<()> {
        let Some(emulator) = device.emulator() else {
            if *self == Self::default() {
                return Ok(());
            }
            bail!(
                "`--profile` and the emulator's other flags do nothing on `{}`\nhelp: run with `--device emu:ARCH`",
                device.name()
            );
        };
        emulator.set_print_handler(|printout| {
            crate::progress::clear();
            // A closed standard error is no reason to fail a launch.
            _ = std::io::stderr().write_all(printout.to_string().as_bytes());
        });
        let usual = emulator.options();
        let in_order = if self.one_at_a_time {
            Order::OneAtATime
        } else {
            usual.order
        };
        emulator.set_options(Options {
            profile: self.profile,
            checks: !self.no_checks,
            budget: self.budget.unwrap_or(usual.budget),
            order: self.shuffle.map_or(in_order, Order::Shuffled),
        });
        Ok(())
    }
}
