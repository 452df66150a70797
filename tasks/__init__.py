"""The Prefect tasks. They add orchestration only, and pass references, never rows."""
