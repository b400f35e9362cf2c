"""The compiled loops: arrays in, arrays out, with no I/O and no policy."""
