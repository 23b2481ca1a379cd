"""Convolutions, and the boxes and regions of object detection."""
