"""The kinds of column that a mixture can have: each one's density given a component."""
