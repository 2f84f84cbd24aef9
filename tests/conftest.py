import pytest
from django.conf import settings
from hypothesis import settings as hypothesis_settings

from tests.support.product import Product
from tests.support.provider import Provider
from tokentriage.runtime import embedded

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=120, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """Tests that use the ORM in this process get a real Postgres and Redis of their own."""
    with embedded.servers(settings.DATA_FOLDER):
        yield


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    from tokentriage.installation import populate

    with django_db_blocker.unblock():
        populate()


@pytest.fixture(autouse=True, scope="session")
def _queue_through_the_products_celery():
    import tokentriage.celery  # noqa: F401


@pytest.fixture(scope="session")
def running_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture(scope="session")
def product(tmp_path_factory, running_provider):
    """One running server with two workers, shared by the tests that do it no harm."""
    limits = {"TOKENTRIAGE_UPSTREAM_TIMEOUT_SECONDS": "6", "TOKENTRIAGE_MAX_ENTRY_MB": "1"}
    with Product(tmp_path_factory.mktemp("product"), running_provider.url, **limits) as product:
        yield product.start(workers=2).with_embedder()
    assert "Traceback" not in product.log, product.log


@pytest.fixture
def own_product(tmp_path, provider):
    """Not yet started, for tests that stop, kill or reconfigure it."""
    with Product(tmp_path, provider.url) as product:
        yield product


@pytest.fixture
def tenant(product, provider):
    return product.tenant()
