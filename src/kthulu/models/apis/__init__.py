"""Other APIs that the gateway serves, by translating them to chat requests and back."""
