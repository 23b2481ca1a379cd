"""Storage formats, casts and changes of layout."""
