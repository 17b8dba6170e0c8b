"""The exceptions and the warning that RLX raises."""


class Error(Exception):
    """The base of RLX's exceptions."""


class ModelError(Error, ValueError):
    """A model or a graph was refused."""


class InputError(Error, ValueError):
    """An input is missing, unknown, or unlike what the model takes."""


class DeviceError(Error, RuntimeError):
    """A device is unavailable, or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """The host or a device has no room, or no plan fits the memory budget."""


class RingFullError(Error, RuntimeError):
    """A stream has too many open tickets to take more steps. Nothing was submitted."""


class InternalError(Error, RuntimeError):
    """A bug in RLX."""


class FallbackWarning(RuntimeWarning):
    """With `device="auto"`, work that was meant for a GPU has gone to the CPU."""
