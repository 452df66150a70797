"""LoRA adapters: finding them, checking them against their model, and normalising them for the engines."""
