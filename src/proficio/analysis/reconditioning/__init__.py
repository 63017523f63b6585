"""Redrawing PVs whose model does not span the analysis that is asked of them."""
