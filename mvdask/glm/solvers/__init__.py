"""The minimisers. Each solves many fits of one objective at once, and keeps their state."""
