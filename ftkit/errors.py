"""Errors that the user can correct, and warnings. Each message is one line that names the cause."""

from ftkit.terminal import escape_control_characters


class FtkitError(ValueError):
    """The base class. It is a ValueError, as code written for fastText expects."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())  # messages quote users' text


class OptionError(FtkitError):
    """An option has an invalid value, or conflicts with another."""


class InputError(FtkitError):
    """The input text cannot be read, or cannot be trained on."""


class ModelFileError(FtkitError):
    """A model file is missing, corrupt or in an unknown format."""


class ModelError(FtkitError):
    """A valid model does not support the requested operation."""


class DivergenceError(FtkitError, RuntimeError):
    """Training produced infinite or NaN weights."""


class FtkitWarning(UserWarning):
    """The category of all of ftkit's warnings."""
