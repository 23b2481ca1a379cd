"""Mixture-of-experts routing: choosing experts, and moving tokens to them and back."""
