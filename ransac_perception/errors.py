"""The errors that a user can cause. Each one's text is a single line that names the cause."""


class InputError(ValueError):
    """An argument, file or message from the user is invalid."""


class InputTypeError(InputError, TypeError):
    """An argument has the wrong type."""


class ParameterError(InputError):
    """A parameter has an unknown name, the wrong type or a value out of range."""


class MessageError(InputError):
    """A message cannot be decoded; its pipeline skips and counts it."""
