"""What an app declares: actions, flows, queues and schedules, with their options."""
