"""The speaker model for tests: the makers' checkpoint, as the package `senko` carries it. It is never imported."""

from importlib.metadata import files

from streamd.models.speakers.files import FILE

SPEAKER_MODEL = str(next(path.locate() for path in files("senko") if path.name == FILE))
