import pytest

from streamd.engine.loading import load


@pytest.fixture(scope="session")
def parakeet(settings):
    """The real model, loaded as the engine loads it, with four slots. `parakeet.model` is behind the contract."""
    return load(settings.model_copy(update={"model": "parakeet", "max_streams": 4}))
