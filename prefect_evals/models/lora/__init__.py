"""LoRA adapters: finding them, checking them against their model, and the plain form that engines get."""
