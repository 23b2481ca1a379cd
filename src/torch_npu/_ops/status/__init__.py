"""The state of the device."""
