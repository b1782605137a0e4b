"""The client's side of the store: the connection, the listener for outcomes, and the reader of runs."""
