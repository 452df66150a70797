"""What a run leaves for a pull request: a JUnit file and a Markdown comment."""
