"""Reading a code object: what it does, and which outside names it uses."""
