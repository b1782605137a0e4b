"""What a running body works with: the builder that collects its nodes, and the planned values that it gets."""
