"""The process in which an engine runs, under any interpreter from Python 3.10 on.

It needs only the engine's own libraries, so nothing here imports Prefect, pydantic, Arrow or fsspec.
"""
