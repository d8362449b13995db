//! Programs that follow the first release's tutorial still compile, and still pass their own checks.

include!("../../released/tutorial.rs.txt");

#[test]
fn the_released_tutorial_runs_unchanged() -> Result<(), Box<dyn std::error::Error>> {
    for device in &crate::devices() {
        saxpy(device)?;
        row_statistics(device)?;
        unit_embeddings(device)?;
        gemms(device)?;
    }
    Ok(())
}
