"""`use: lm-eval:TASK`: lm-eval's own definitions give the prompts and the metrics."""
