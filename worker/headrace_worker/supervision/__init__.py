"""Starting, watching and replacing the processes of a worker or a scheduler."""
