"""For Python and notebooks: functions that read a store with no flow, and results that display as tables."""
