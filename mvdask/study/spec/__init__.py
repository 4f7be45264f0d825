"""The study file: its keys, its parser, and the plain records that it gives."""
