"""ATB is the library of attention operators that serving code uses."""
