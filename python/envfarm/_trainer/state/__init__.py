"""An env's state, as the user saves, restores and checks it."""
