"""The errors that a user can act on. The command line prints them and exits with 2."""


class GapweaveError(Exception):
    """Base of every error whose message is written for the user."""


class ConfigError(GapweaveError, ValueError):
    """The config is wrong, or does not fit the store."""


class InputError(GapweaveError, ValueError):
    """Data cannot be read as given, or is past a stated limit."""


class StoreError(GapweaveError):
    """The store is absent, damaged or of a newer format."""


class StoreBusyError(StoreError):
    """Another process is doing the same job on this store."""


class UnreachableError(GapweaveError):
    """A broker, scheduler or server did not answer. Trying again may work."""
