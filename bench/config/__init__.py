"""From the words that a user types to a typed `RunConfig` and its id. Imports no torch."""
