"""`init`: write a first spec from a data file."""
