//! The configurations that are worth timing.

use super::factor::common_type;
use super::layout::orient;
use crate::geometry::Geometry;
use crate::{GemmTile, Kind, Machine, Problem, ProblemError, Tuning};

/// Tiles that are not mostly empty, each with more and fewer stages, and in parts where it leaves compute units idle.
pub(crate) fn wishes(problem: &Problem, machine: Machine) -> Result<Vec<Tuning>, ProblemError> {
    let Kind::Gemm { k, options, .. } = &problem.kind else {
        return Ok(Vec::new());
    };
    let mut geometry = Geometry::of(problem, false, Tuning::default())?;
    let mut factors = options.factors(&geometry);
    let (axes, _) = orient(&mut geometry, &mut factors, options);
    let dtype = common_type(machine.arch, &factors, *k);
    let ([m, n], units) = (
        [axes.m, axes.n()].map(|axis| geometry.sizes[axis]),
        u64::from(machine.compute_units),
    );

    let mut wishes = Vec::new();
    for [rows, columns] in [
        [256, 256],
        [128, 256],
        [128, 128],
        [64, 128],
        [128, 64],
        [64, 64],
        [32, 64],
        [32, 32],
        [16, 64],
        [16, 32],
    ] {
        let tiles =
            geometry.extent(0..axes.m) * m.div_ceil(rows.into()) * n.div_ceil(columns.into());
        let is_too_large = u64::from(rows) >= 2 * m.max(16) || u64::from(columns) >= 2 * n.max(32);
        if is_too_large || (tiles > 8 * units && u64::from(rows) < m.min(128)) {
            continue;
        }
        let row_bytes = if rows * columns > 64 * 64 {
            [64, 128]
        } else {
            [128, 256]
        };
        let waves = match rows * columns {
            ..=1024 => [2, 4],
            1025..=16384 => [4, 8],
            _ => [8, 16],
        };
        let splits = [2, 4, 8]
            .into_iter()
            .filter(|&parts| tiles * u64::from(parts) <= 4 * units && *k >= 256 * u64::from(parts));
        for (row_bytes, waves) in row_bytes
            .into_iter()
            .flat_map(|bytes| waves.map(|waves| (bytes, waves)))
        {
            let tile = Some(GemmTile {
                m: rows,
                n: columns,
                k: row_bytes / dtype.bytes(),
                waves,
            });
            let plain = Tuning {
                tile,
                ..Tuning::default()
            };
            wishes.push(plain);
            if row_bytes != 128 {
                continue;
            }
            wishes.extend([1].into_iter().chain(splits.clone()).map(|parts| Tuning {
                parts: Some(parts),
                ..plain
            }));
            wishes.extend([2, 4].map(|stages| Tuning {
                stages: Some(stages),
                ..plain
            }));
        }
    }
    Ok(wishes)
}
