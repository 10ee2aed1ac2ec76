"""Makes tasks from the user's own repository, and has a model attempt them."""
