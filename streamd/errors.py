"""Every failure that streamd explains: a stable code, and a message with the cause and the remedy."""


class StreamdError(Exception):
    """The root of the tree. `code` is what a client sees in an `error` message."""

    code = "internal"
    retry_after_s: int | None = None  # set where trying again can help


class SettingsError(StreamdError):
    """A setting, flag or stream parameter is unknown or out of range."""

    code = "bad_parameter"


class AudioError(StreamdError):
    """Audio cannot be read, or can be read only in part."""

    code = "bad_audio"


class ProtocolError(StreamdError):
    """A client sent something that the protocol does not allow."""

    code = "bad_message"


class ModelError(StreamdError):
    """A model cannot be fetched, loaded or run."""

    code = "model_failed"


class ProviderError(StreamdError):
    """A GPU provider cannot be had, or would leave work to the CPU."""

    code = "provider"


class CapacityError(StreamdError):
    """There is no room for another stream."""

    code = "over_capacity"
    retry_after_s = 5


class ServerError(StreamdError):
    """A daemon cannot listen, or cannot be reached."""

    code = "server"


class ShutdownError(StreamdError):
    """The daemon is stopping."""

    code = "shutting_down"
    retry_after_s = 5


class RoomBusyError(StreamdError):
    """A room already has a speaker."""

    code = "room_busy"
    retry_after_s = 5


class MovedOnError(RoomBusyError):
    """A talk has gone on in another stream, which is being sent the audio that has no final yet."""


class TakenOverError(StreamdError):
    """Another speaker has taken the room."""

    code = "taken_over"


class RoomDeletedError(StreamdError):
    """The room that a viewer was following has been deleted."""

    code = "room_deleted"


class StorageError(StreamdError):
    """A room cannot be read or written."""

    code = "storage"
    retry_after_s = 5


class ResumeError(StreamdError):
    """The stream that a client wants to resume is gone."""

    code = "cannot_resume"


class DeviceError(StreamdError):
    """A microphone or a keyboard cannot be used."""

    code = "device"


class ClosedError(StreamdError):
    """The stream or its engine has already ended."""

    code = "closed"


def one_line(error: BaseException) -> str:
    """Another library's error as one short line, to quote inside ours."""
    return " ".join(str(error).split())[:400] or type(error).__name__
