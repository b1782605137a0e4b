"""Running a flow's body to get its graph, checking that graph, and deriving the plan that people review."""
