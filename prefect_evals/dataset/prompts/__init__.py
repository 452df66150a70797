"""From records to samples, and from samples to token ids."""
