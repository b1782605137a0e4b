"""Running one attempt, from its task to its report."""
