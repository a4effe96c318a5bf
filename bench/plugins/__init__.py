"""Finding, inspecting and identifying the user's own code. Only the inspecting subprocess imports torch."""
