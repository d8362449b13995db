"""The wide benchmark's workloads, and how they are checked, timed and reported."""
