"""A block takes a builder and a value, adds nodes, and returns its result or raises Misfit."""
