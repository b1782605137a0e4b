"""How each kind of name and value is added to the graph."""
