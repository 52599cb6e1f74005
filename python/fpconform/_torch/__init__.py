"""The `torch` backend, and what PyTorch's kernels declare. Only `worker` is imported without PyTorch."""
