"""What bayesgp raises and warns with."""


class InputError(ValueError):
    """The data, the model or an option is wrong. The message names the cause."""


class FormulaError(InputError):
    """A mistake in a formula. The first line says what and where; two more repeat the text and point at the place."""


class UnsupportedError(ValueError):
    """A method cannot serve this model. The message names those that can."""


class ConvergenceWarning(UserWarning):
    """A result is doubtful. The message says what to try."""


class DataWarning(UserWarning):
    """Part of a file was left out, or a column may not mean what it was read as."""
