"""The eight kinds of data."""

import torch

DATA = ("normal", "uniform", "outliers", "offset", "constant", "sparse", "small", "large")


class Draw:
    """Draws one call's tensors. `large` is the largest deviation that the kernel's steps can bear."""

    def __init__(self, kind, seed, dtype, large):
        if kind not in DATA:
            raise ValueError(f"{kind!r} is not one of {DATA}")
        self.kind, self.seed, self.dtype, self.large = kind, seed, dtype, large
        self.generator = torch.Generator().manual_seed(seed * len(DATA) + DATA.index(kind))

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def uniform(self, *shape):
        return torch.rand(shape, generator=self.generator)

    def integers(self, end, *shape):
        return torch.randint(end, shape, generator=self.generator)

    def permutation(self, size):
        return torch.randperm(size, generator=self.generator)

    def data(self, *shape, dtype=None):
        """Returns activations of this kind."""
        return self._values(shape).to(dtype or self.dtype)

    def weight(self, *shape):
        """Returns a matrix whose rows have a norm near one. It follows the uniform and constant kinds."""
        values = self.normal(*shape)
        if self.kind == "uniform":
            values = self.uniform(*shape)
        elif self.kind == "constant":
            values = torch.tensor([-1.1, 0.3, 0.9])[self.integers(3, *shape)]
        return (values * shape[-1] ** -0.5).to(self.dtype)

    def gain(self, *shape):
        return (1 + 0.2 * self.normal(*shape)).to(self.dtype)

    def bias(self, *shape):
        return (0.02 * self.normal(*shape)).to(self.dtype)

    def _values(self, shape):
        normal = self.normal(*shape)
        match self.kind:
            case "uniform":
                return self.uniform(*shape)
            case "outliers":
                student = normal * self.normal(3, *shape).square().mean(0).rsqrt()
                student[..., self.integers(shape[-1], 1 + shape[-1] // 64)] *= 20
                return student.clamp(-4 * self.large, 4 * self.large)
            case "offset":
                return 1 + self.uniform(1) + 0.1 * normal
            case "constant":
                # Even seeds give one value, and odd seeds give three.
                return self.normal(3)[self.integers(3 if self.seed % 2 else 1, *shape)]
            case "sparse":
                kept = (self.uniform(*shape) < 0.1) & (self.uniform(*shape[:-1], 1) < 0.75)
                return torch.where(kept, normal, 0.0)
            case "small":
                return 2e-3 * normal
            case "large":
                return self.large * normal.clamp(-4, 4)
        return normal
