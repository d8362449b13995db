"""The exceptions that rocKE raises."""


class Error(Exception):
    """Anything that rocKE refuses or fails to do."""


class InputError(Error, ValueError):
    """A graph, a setting, a size or a tensor does not suit."""


class FileError(Error, OSError):
    """A file or a bundle cannot be read or written."""


class CompileError(Error):
    """There is no compiler, or it failed or crashed."""


class DeviceError(Error):
    """There is no such device, or it refused some work, or the emulator found a bug in a kernel."""


class BadIndexError(DeviceError, IndexError):
    """A kernel met an index that was out of range."""


class CheckError(Error):
    """Results differ from the reference."""
