"""When a run has seen enough: the order of its samples, the gate's likely verdict, and the best of many."""
