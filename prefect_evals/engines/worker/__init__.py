"""The engines' side: code that runs in a child process, under any interpreter from Python 3.10 on.

Nothing here imports Prefect, `datasets`, pydantic, or the rest of this package but `errors`.
"""
