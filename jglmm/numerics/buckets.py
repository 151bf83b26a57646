"""Sizes rounded up, so that data sets of similar size share one compiled program."""


def bucket(size: int, smallest: int = 8, per_doubling: int = 4) -> int:
    """Round `size` up to one of `per_doubling` evenly spaced sizes between two powers of two."""
    if size <= smallest:
        return smallest
    step = max((1 << (size - 1).bit_length()) // (2 * per_doubling), 1)
    return -(-size // step) * step
