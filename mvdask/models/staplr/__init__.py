"""Hierarchical StaPLR (van Loon et al., 2022)."""
