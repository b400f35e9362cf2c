"""The Python interface, with fastText's names."""
