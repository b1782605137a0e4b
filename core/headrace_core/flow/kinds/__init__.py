"""One module for each kind of node: the function that records it, and how it is reviewed and drawn."""
