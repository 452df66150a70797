"""What the commands and public tasks do, where that spans several stages."""
