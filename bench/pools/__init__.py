"""The pools that a collection loop can run on, behind one interface."""
