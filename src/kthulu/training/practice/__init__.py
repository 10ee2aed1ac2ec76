"""Tasks made from the user's own repository, and attempts at them."""
