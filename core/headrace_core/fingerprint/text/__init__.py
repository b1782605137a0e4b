"""Finding the names of code and of globals inside strings."""
