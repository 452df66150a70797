"""What an engine loads: making it, finding it a device, and loading it."""
