"""Generates the inputs that real bugs need, for a kernel that has only a reference."""
