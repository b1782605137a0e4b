"""A transactional outbox: what a transaction holds is committed with it, and deleted once the store has it."""
