"""AOE: records the calls that a program makes, times other ways to run them, and keeps the best."""
