"""Tools' schemas, expected calls and transcripts, as data that specs and scorers read."""
