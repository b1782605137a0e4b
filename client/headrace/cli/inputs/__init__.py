"""What a command is given: its words and options, a flow's arguments, payload files and the app."""
