"""Looking at runs: their status and nodes, lists of them, why a node ran, and their files."""
