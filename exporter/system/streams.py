"""The standard streams, which a caller may have closed."""

import os


def fill_closed() -> None:
    """Put the null device in their place. Otherwise our next file or pipe takes it, and gets the output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
