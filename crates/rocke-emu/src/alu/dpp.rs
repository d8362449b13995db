//! Data-parallel primitives: the first source comes from another lane.

use crate::decode::{Decoded, Decoder, Traits};
use crate::registers::{Row, ones};

pub(super) struct Dpp {
    /// The lane that each lane reads, if the pattern gives it one.
    from: [Option<u8>; 64],
    /// The lanes that the row and bank masks let write.
    enabled: u64,
    /// A lane with no source reads zero, instead of leaving its result unwritten.
    bound_control: bool,
    fetch_inactive: bool,
}

/// Takes the pattern's number and a lane.
type Pattern = fn(i64, i64) -> Option<i64>;

fn within_row(lane: i64, position: i64) -> Option<i64> {
    (0..16).contains(&position).then_some(lane & !15 | position)
}

const PATTERNS: &[(&str, Pattern)] = &[
    ("row_shl", |n, lane| within_row(lane, lane % 16 + n)),
    ("row_shr", |n, lane| within_row(lane, lane % 16 - n)),
    ("row_ror", |n, lane| within_row(lane, (lane - n) & 15)),
    ("row_share", |n, lane| within_row(lane, n)),
    ("row_newbcast", |n, lane| within_row(lane, n)),
    ("row_xmask", |n, lane| Some(lane ^ n)),
    ("row_mirror", |_, lane| Some(lane ^ 15)),
    ("row_half_mirror", |_, lane| Some(lane ^ 7)),
    // Lane 15 of each row goes to the next row, or lane 31 to rows 2 and 3.
    ("row_bcast", |n, lane| Some((lane & !n) - 1)),
    ("wave_shl", |_, lane| Some(lane + 1)),
    ("wave_shr", |_, lane| Some(lane - 1)),
    ("wave_rol", |_, lane| Some((lane + 1) & 63)),
    ("wave_ror", |_, lane| Some((lane - 1) & 63)),
];

impl Dpp {
    pub fn decode(decoder: &mut Decoder) -> Decoded<Self> {
        decoder.traits |= Traits::DPP;
        let line = &mut decoder.line;
        let eights = line.list("dpp8")?;
        let bound_control = eights.is_some() | line.flag("bound_ctrl");
        let from: [Option<i64>; 64] = if let Some(list) = eights.or(line.list("quad_perm")?) {
            std::array::from_fn(|lane| {
                Some((lane - lane % list.len()) as i64 + list[lane % list.len()])
            })
        } else {
            let (amount, pattern) = PATTERNS
                .iter()
                .find_map(|&(name, pattern)| Some((line.take(name)?.parse().unwrap_or(0), pattern)))
                .ok_or("this DPP pattern")?;
            std::array::from_fn(|lane| pattern(amount, lane as i64))
        };
        let (rows, banks) = (
            line.number("row_mask")?.unwrap_or(15),
            line.number("bank_mask")?.unwrap_or(15),
        );
        let enabled = (0..64)
            .map(|lane| ((rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1) as u64) << lane);
        Ok(Self {
            from: from.map(|lane| {
                lane.filter(|lane| (0..64).contains(lane))
                    .map(|lane| lane as u8)
            }),
            enabled: enabled.sum(),
            bound_control,
            fetch_inactive: line.flag("fi"),
        })
    }

    /// Moves a source between lanes, and returns the lanes that write their result.
    pub fn shuffle(&self, rows: &mut [Row], exec: u64) -> u64 {
        let mut written = exec & self.enabled;
        for row in rows {
            let before = *row;
            for lane in ones(exec & self.enabled) {
                match self.from[lane].filter(|from| self.fetch_inactive || exec >> from & 1 == 1) {
                    Some(from) => row[lane] = before[usize::from(from)],
                    None if self.bound_control => row[lane] = 0,
                    None => written &= !(1 << lane),
                }
            }
        }
        written
    }
}
