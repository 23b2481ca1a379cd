"""`torch-npu check`: records where a program meets the chip's rules, and reports on it."""
