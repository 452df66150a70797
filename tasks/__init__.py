"""The Prefect tasks of the `evaluate` flow. They add orchestration only, and pass references, never rows."""
