//! LDS and scratch: the memory that one host thread owns while it runs a workgroup.

use super::Port;
use super::word::Word;
use crate::checks::lds_races::{LdsAccess, LdsWatch};
use crate::decode::Machine;
use crate::fault::{FaultKind, Space, Step};

#[inline]
fn check_bounds(space: Space, address: u64, bytes: u32, size: u32) -> Step {
    if address + u64::from(bytes) <= size.into() {
        Ok(())
    } else {
        Err(FaultKind::OutOfBounds {
            space,
            address: address as u32,
            bytes,
            size,
        }
        .into())
    }
}

#[inline]
fn replace(word: &mut Word, new: Word, mask: u32) -> bool {
    let new = word.merge(new, mask);
    std::mem::replace(word, new) != new
}

pub(crate) struct Lds {
    words: Vec<Word>,
    size: u32,
    /// Present when checks are on.
    pub watch: Option<LdsWatch>,
}

impl Lds {
    pub fn new(machine: &Machine, size: u32, waves: usize, checks: bool) -> Self {
        let words = size.div_ceil(4) as usize;
        Self {
            words: vec![Word::UNWRITTEN; words],
            size,
            watch: checks.then(|| LdsWatch::new(machine, words, waves)),
        }
    }

    pub fn port(&mut self, access: LdsAccess) -> impl Port {
        LdsPort {
            words: &mut self.words,
            size: self.size,
            watch: self.watch.as_mut(),
            access,
        }
    }
}

struct LdsPort<'a> {
    words: &'a mut [Word],
    size: u32,
    watch: Option<&'a mut LdsWatch>,
    access: LdsAccess,
}

impl Port for LdsPort<'_> {
    #[inline(always)]
    fn admit(&mut self, _: usize, address: u64, bytes: u32) -> Step {
        check_bounds(Space::Lds, address, bytes, self.size)
    }

    #[inline(always)]
    fn load_word(&mut self, address: u64, mask: u32) -> Step<Word> {
        let index = address as usize / 4;
        if let Some(watch) = &mut self.watch {
            watch.read(&self.access, index, mask)?;
        }
        Ok(self.words[index])
    }

    #[inline(always)]
    fn store_word(&mut self, address: u64, word: Word, mask: u32) -> Step<bool> {
        let index = address as usize / 4;
        let changed = replace(&mut self.words[index], word, mask);
        if let Some(watch) = &mut self.watch {
            watch.write(&self.access, index, mask, changed)?;
        }
        Ok(changed)
    }
}

/// The private memory of a wave's lanes, which grows as it is written.
pub(crate) struct Scratch {
    rows: Vec<[Word; 64]>,
    size: u32,
    /// The lane last admitted.
    lane: usize,
}

impl Scratch {
    pub fn new(size: u32) -> Self {
        Self {
            rows: Vec::new(),
            size,
            lane: 0,
        }
    }
}

impl Port for Scratch {
    #[inline]
    fn admit(&mut self, lane: usize, address: u64, bytes: u32) -> Step {
        self.lane = lane;
        check_bounds(Space::Scratch, address, bytes, self.size)
    }

    #[inline]
    fn load_word(&mut self, address: u64, _: u32) -> Step<Word> {
        Ok(self
            .rows
            .get(address as usize / 4)
            .map_or(Word::UNWRITTEN, |row| row[self.lane]))
    }

    #[inline]
    fn store_word(&mut self, address: u64, word: Word, mask: u32) -> Step<bool> {
        let index = address as usize / 4;
        if index >= self.rows.len() {
            self.rows.resize(index + 1, [Word::UNWRITTEN; 64]);
        }
        Ok(replace(&mut self.rows[index][self.lane], word, mask))
    }
}
