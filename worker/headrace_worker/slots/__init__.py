"""Where attempts run. A slot runs one attempt at a time, and a pool is a set of slots that claim together."""
