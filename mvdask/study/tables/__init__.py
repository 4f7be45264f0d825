"""Tables, from the bytes of a file to subject variables and views."""
