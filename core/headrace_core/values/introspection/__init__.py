"""Reading classes, annotations and instances without running the user's code."""
