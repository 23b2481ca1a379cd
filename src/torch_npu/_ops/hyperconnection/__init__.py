"""Manifold-constrained hyper-connections (mHC): a residual stream that is n streams wide."""
