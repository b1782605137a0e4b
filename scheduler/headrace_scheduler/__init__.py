"""The run state machine, and the service that feeds it."""
