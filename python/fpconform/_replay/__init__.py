"""Judges a kernel by a PyTorch reference. docs/any-kernel.md has the method, and CONTRIBUTING.md a walk."""
