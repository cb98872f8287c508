"""Saying which extra to install."""


def missing_extra(extra: str, error: ImportError) -> ModuleNotFoundError:
    fix = f'run pip install ".[{extra}]" in a clone of Relevo'
    return ModuleNotFoundError(f"this adapter needs the {extra} extra; {fix}", name=error.name)
