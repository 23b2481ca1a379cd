"""Importing this is an older way to call `torchair.patch_for_hcom`."""
