"""The test kit that upstream's suites, and many Ascend projects', are written with."""
