"""The scrubber is in `relevo.schemas.secrets`."""

from relevo.schemas.secrets import REDACTED, is_secret, placeholders, scrub, scrub_chunks, scrub_headers, scrub_text

__all__ = ["REDACTED", "is_secret", "placeholders", "scrub", "scrub_chunks", "scrub_headers", "scrub_text"]
