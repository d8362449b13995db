//! The axes that all passes share, and which of them each tensor and each side of the GEMM has.
//!
//! | Pass | M | N | K |
//! |---|---|---|---|
//! | Forward, pooling | `n, p, q` | `o` | `r, s, c` |
//! | Data gradient | `n, h, w` | `c` | `r, s, o` |
//! | Weight gradient | `o` | `r, s, c` | `n, p, q` |

use rocke_tile::GemmShape;

use super::Pass;

/// Channels count within a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Axis {
    Group,
    Batch,
    ImageRow,
    ImageColumn,
    WindowRow,
    WindowColumn,
    TapRow,
    TapColumn,
    InChannel,
    OutChannel,
    /// Split-K's parts of each sum.
    Part,
}

use Axis::*;

impl Axis {
    pub const COUNT: usize = Part as usize + 1;
    /// `h` and `w`.
    pub const IMAGE: [Axis; 2] = [ImageRow, ImageColumn];
    /// `p` and `q`.
    pub const WINDOW: [Axis; 2] = [WindowRow, WindowColumn];
    /// `r` and `s`.
    pub const TAP: [Axis; 2] = [TapRow, TapColumn];
}

/// The axis of a side along which neighbours lie.
pub(super) fn innermost(axes: &[Axis]) -> Axis {
    *axes.last().expect("a side has axes")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Image,
    Filter,
    Features,
}

impl Role {
    pub const ALL: [Role; 3] = [Role::Image, Role::Filter, Role::Features];

    pub fn name(self) -> &'static str {
        ["image", "filter", "features"][self as usize]
    }

    /// The axes behind the tensor's four.
    pub fn axes(self) -> [Axis; 4] {
        match self {
            Role::Image => [Batch, InChannel, ImageRow, ImageColumn],
            Role::Filter => [OutChannel, InChannel, TapRow, TapColumn],
            Role::Features => [Batch, OutChannel, WindowRow, WindowColumn],
        }
    }

    /// Which of the four also counts the groups.
    pub fn grouped(self) -> usize {
        if self == Role::Filter { 0 } else { 1 }
    }

    /// The axes in the order that puts its channels last: NHWC, or KRSC.
    pub fn channels_last(self) -> [Axis; 5] {
        let [outer, channel, row, column] = self.axes();
        match self {
            Role::Filter => [Group, outer, row, column, channel],
            _ => [outer, row, column, Group, channel],
        }
    }
}

impl Pass {
    pub(super) fn name(self) -> &'static str {
        match self {
            Pass::Forward => "conv",
            Pass::DataGradient => "conv_data",
            Pass::WeightGradient => "conv_weight",
            Pass::MaxPool => "max_pool",
            Pass::AvgPool { .. } => "avg_pool",
        }
    }

    /// A, and B.
    pub(super) fn operands(self) -> &'static [Role] {
        match self {
            Pass::Forward => &[Role::Image, Role::Filter],
            Pass::DataGradient => &[Role::Features, Role::Filter],
            Pass::WeightGradient => &[Role::Features, Role::Image],
            Pass::MaxPool | Pass::AvgPool { .. } => &[Role::Image],
        }
    }

    pub(super) fn result(self) -> Role {
        match self {
            Pass::DataGradient => Role::Image,
            Pass::WeightGradient => Role::Filter,
            _ => Role::Features,
        }
    }

    /// The number of the operand that the windows lie on.
    pub(super) fn windowed_operand(self) -> usize {
        usize::from(self == Pass::WeightGradient)
    }

    pub(super) fn is_pooling(self) -> bool {
        self.operands().len() == 1
    }

    pub(super) fn sides(self) -> GemmShape<&'static [Axis]> {
        const WINDOWS: &[Axis] = &[Batch, WindowRow, WindowColumn];
        const PATCH: &[Axis] = &[TapRow, TapColumn, InChannel];
        match self {
            Pass::DataGradient => GemmShape {
                m: &[Batch, ImageRow, ImageColumn],
                n: &[InChannel],
                k: &[TapRow, TapColumn, OutChannel],
            },
            Pass::WeightGradient => GemmShape {
                m: &[OutChannel],
                n: PATCH,
                k: WINDOWS,
            },
            _ => GemmShape {
                m: WINDOWS,
                n: &[OutChannel],
                k: PATCH,
            },
        }
    }
}
