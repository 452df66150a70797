"""The store: generations, versions and run records in one fsspec folder. `docs/store.md` has its format."""
