//! Tile helpers and kernel families.
