"""The worker's part in the cache: which code it advertises, and which results may be kept."""
