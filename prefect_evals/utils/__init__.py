"""Small parts that know nothing of evaluations, and import nothing above them."""
