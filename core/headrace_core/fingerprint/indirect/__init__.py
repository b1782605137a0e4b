"""What an action reaches through a library, with no name for it in its own code."""
