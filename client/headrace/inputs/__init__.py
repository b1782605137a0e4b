"""Values that come as text or JSON, from a command line, a form or a caller without the app's code."""
