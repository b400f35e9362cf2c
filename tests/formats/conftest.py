import pytest

from ftkit.formats import mapping, safetensors


@pytest.fixture
def large_files(monkeypatch):
    """Treat every model file as a large one: mapped, with its tables verified on demand."""
    monkeypatch.setattr(mapping, "MIN_UNLEASED_MAPPED_BYTES", 1)
    monkeypatch.setattr(safetensors, "MIN_LAZILY_VERIFIED_BYTES", 1)
    monkeypatch.setattr(mapping, "MIN_LEASED_BYTES", 1)
    monkeypatch.setattr(mapping, "POLL_SECONDS", 0.001)
