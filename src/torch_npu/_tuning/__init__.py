"""AOE: records the operators that a program runs. Knows no operator in particular."""
