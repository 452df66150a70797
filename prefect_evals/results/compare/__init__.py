"""From published rows to differences, their intervals, and the gate's verdict."""
