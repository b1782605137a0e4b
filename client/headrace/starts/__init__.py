"""Starting runs: options, checks, uploads, and the write to the store."""
