"""An attempt's files on the local disk."""
