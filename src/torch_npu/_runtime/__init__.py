"""What everything else stands on: settings, the build and its cache, and the core."""
