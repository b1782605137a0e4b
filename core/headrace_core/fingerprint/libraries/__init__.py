"""What is known of particular libraries. Everything outside this package is about Python itself."""
