"""Values as they are shown to people and to other programs, with secrets masked."""
