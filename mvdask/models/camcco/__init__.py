"""The CaMCCo cascade and supervised multiview CCA (Singanamalli et al., 2017)."""
