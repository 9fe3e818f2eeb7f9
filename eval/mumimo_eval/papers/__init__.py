"""The two papers' figures: sweep files, and the little analysis that is not a sweep."""
