import os

import pytest
from hypothesis import settings as hypothesis_settings

from streamd import Engine, Settings
from streamd.engine.loading import load
from streamd.measure.local_daemon import local_daemon

BASE = "openai/whisper-base"

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_dir(request, tmp_path_factory):
    """Graphs and kernels are kept between runs, until --cache-clear. The user's own settings play no part."""
    for name in [name for name in os.environ if name.startswith("STREAMD_")]:
        del os.environ[name]
    folder = request.config.cache.mkdir("streamd")
    os.environ["STREAMD_CACHE_DIR"] = str(folder)
    os.environ["STREAMD_MODEL"] = BASE  # Tests of the default, which is slower, ask for it.
    os.environ["STREAMD_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture(scope="session")
def settings(cache_dir):
    return Settings(model=BASE, cache_dir=cache_dir, provider="cpu")


@pytest.fixture(scope="session")
def loaded(settings):
    return load(settings)


@pytest.fixture(scope="session")
async def engine(settings):
    """A test fills all of its slots."""
    async with Engine(settings.model_copy(update={"max_streams": 8})) as running:
        yield running


@pytest.fixture(scope="session")
async def scripted_daemon():
    """For tests whose subject is not recognition. Speak to it with `streamd.models.scripted.voice`."""
    async with local_daemon(["--model", "scripted"], {"STREAMD_ALLOWED_HOSTS": "box.test"}) as running:
        yield running


@pytest.fixture(scope="session")
async def daemon():
    """Tests speak five streams at once to it, which the default admission would rightly refuse on a busy machine."""
    async with local_daemon(["--max-streams", "8"], {"STREAMD_ALLOWED_HOSTS": "box.test"}) as running:
        yield running
