"""The store: a run's journal in one SQLite file, so that sessions outlive their process."""

from relevo.agents.store.reader import StoreReader
from relevo.agents.store.recovery import StoredRun
from relevo.agents.store.tail import StoreTail
from relevo.agents.store.views import detail, overview, raise_flags
from relevo.agents.store.writer import StoreWriter, open_writer

__all__ = ["StoreReader", "StoreTail", "StoreWriter", "StoredRun", "detail", "open_writer", "overview", "raise_flags"]
